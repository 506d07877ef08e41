"""The commands' arguments and help. Only the standard library is imported, so `--help` is instant."""

import argparse
import contextlib
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

_SMOOTH = """examples:
  jlinear smooth co2.csv --x date --y co2 --band --output fit.csv --plot fit.png
  jlinear smooth trial.csv --x dose --y response --by site --simultaneous --plot sites.png
  jlinear smooth crash.csv --x time --y force --span 0.3 --degree 2 --band prediction
  jlinear smooth soil.parquet --x east north --y zinc --tau each --plot surface.png
  jlinear smooth growth.csv --x age --y height --quantiles 0.1 0.5 0.9 --plot chart.png
  cat data.tsv | jlinear smooth - --x dose --y response --tau 2.5"""
_FIT = """examples:
  jlinear fit houses.csv --target price --model linear
  jlinear fit trial.csv --target cured --x dose age sex --model logistic --json
  jlinear fit wages.csv --formula "log(wage) ~ C(region) + age * tenure" --errors cluster --groups firm
  jlinear fit claims.csv --target claims --model poisson --exposure years
  jlinear fit train.csv --target spam --model perceptron --predict new.csv --output scored.csv"""
_PREDICT = """examples:
  jlinear fit houses.csv --target price --save price.jlinear
  jlinear predict price.jlinear new.csv --band prediction --output scored.csv"""
_GRADCHECK = """examples:
  jlinear gradcheck                                  every cost in the library
  jlinear gradcheck mycosts:cost --size 5            cost(theta), at a seeded random theta
  jlinear gradcheck mycosts:cost --theta 0.5 -1 --gradient mycosts:gradient
  jlinear gradcheck mycosts:cost --inputs mycosts:example     example() returns (theta, X, y)
  jlinear gradcheck mymodel:layer --inputs mymodel:example --argnums 0 1 --order 2"""

_SELFTEST = """examples:
  jlinear selftest                                   on JAX's default device
  jlinear selftest --device gpu --json               on the GPU or not at all, as JSON for a bug report"""

_BENCH = """examples:
  jlinear bench                                      the whole table, within 8 minutes
  jlinear bench gpu-dense --size 65536               one row of it, with fewer rows of data"""

_SPELLED_SEPARATORS = {"tab": "\t", r"\t": "\t"}
_DEVICES = ("cpu", "gpu")
_PICTURES = (".png", ".jpg", ".jpeg", ".svg", ".pdf")
# Names that would promise another format than the one written.
_NOT_TABLES = (".xlsx", ".xls", ".ods", ".json", *_PICTURES)


def table_suffix(name: str) -> str:
    """The suffix that names the format, under any that names a compression."""
    return Path(re.sub(r"(\.tar)?(\.(gz|bz2|xz|zip|zst))?$", "", name.lower(), count=1)).suffix


def _is_table(name: str) -> bool:
    suffix = table_suffix(name)
    return suffix not in _NOT_TABLES and (suffix != ".parquet" or name.lower().endswith(suffix))


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"jlinear: error: {message}; see {self.prog} --help\n")


def _argument_type(
    convert: Callable[[str], Any], accept: Callable[[Any], Any], wanted: str, word: str | None = None
) -> Any:
    """An argument type: `word` as it stands, or converted text that passes `accept`."""

    if word:
        wanted += f" or {word!r}"

    def read(text: str) -> Any:
        if text == word:
            return text
        with contextlib.suppress(ValueError, LookupError):
            value = convert(text)
            if accept(value):
                return value
        raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")

    return read


def _positive_number(word: str | None = None) -> Any:
    return _argument_type(float, lambda value: 0 < value < math.inf, "a number above 0", word)


def _whole_number(least: int) -> Any:
    return _argument_type(int, lambda value: value >= least, f"a whole number of at least {least}")


_share = _argument_type(float, lambda p: 0 < p < 1, "between 0 and 1")
_picture = _argument_type(
    str, lambda name: Path(name).suffix.lower() in _PICTURES, "a .png, .jpg, .svg or .pdf name"
)


def _add_files(parser: argparse.ArgumentParser) -> None:
    """Those of a command that fits."""
    add = parser.add_argument
    model = _argument_type(str, lambda name: name not in ("", "-"), "a file's name")
    add("--weights", metavar="COL", help="a column of row weights")
    add("--predict", metavar="FILE", help="score this file's rows, in place of the fitted ones")
    add("--save", type=model, metavar="FILE", help="keep the fit in a model file, for jlinear predict")
    _add_tables(parser)


def _add_tables(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    table = _argument_type(str, _is_table, "a .csv, .tsv or .parquet name")
    add("file", metavar="FILE", help="CSV, TSV, Excel or Parquet; - for standard input")
    add(
        "--output",
        type=table,
        metavar="FILE",
        help="the scored rows: .csv, .tsv or .parquet (default: standard output)",
    )
    add = parser.add_argument_group("reading the file").add_argument
    separator = _argument_type(
        lambda s: _SPELLED_SEPARATORS.get(s, s),
        lambda s: len(s) == 1 and s.isascii(),
        "one ASCII character",
    )
    add("--drop-missing", action="store_true", help="leave out rows with missing values, and count them")
    add("--missing", action="append", default=[], metavar="TEXT", help="a marker of missing values, as ***")
    add("--not-missing", action="append", default=[], metavar="TEXT", help="keep text such as NA as a value")
    add("--categorical", nargs="+", default=[], metavar="COL", help="read these columns as categories")
    add("--numeric", nargs="+", default=[], metavar="COL", help="read these as numbers, and not as dates")
    add("--sep", type=separator, metavar="CHAR", help="the separator, or tab (default: the file's)")
    add("--decimal", choices=[".", ","], metavar="CHAR", help="the decimal mark (default: the file's)")
    add("--thousands", choices=[",", ".", " ", "'"], metavar="CHAR", help="the mark between thousands")
    layout = _argument_type(str, lambda text: "%" in text, "a layout such as %d/%m/%Y")
    add("--date-format", type=layout, metavar="LAYOUT", help="the layout of dates, such as %%d/%%m/%%Y")
    add("--skip-rows", type=_whole_number(0), default=0, metavar="N", help="lines to leave out at the top")
    add(
        "--skip-footer",
        type=_whole_number(0),
        metavar="N",
        help="rows to leave out at the end, such as totals",
    )
    add("--header", action=argparse.BooleanOptionalAction, help="whether the first row names the columns")
    add("--sheet", metavar="NAME", help="a workbook's sheet (default: the one that has the columns)")
    encoding = _argument_type(str, lambda name: "a".encode(name), "a known encoding")
    add("--encoding", type=encoding, metavar="NAME", help="default: utf-8, utf-16 or cp1252")


def _add_band(add: Callable[..., Any], adds: str) -> None:
    add(
        "--band",
        nargs="?",
        const="confidence",
        choices=["confidence", "prediction"],
        help=f"add the columns {adds}",
    )
    add(
        "--level",
        type=_share,
        metavar="P",
        help="default: 0.95",
    )


def _add_smooth(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--x", nargs="+", required=True, metavar="COL", help="the predictors; dates count in days")
    add("--y", nargs="+", required=True, metavar="COL", help="the response, or several")
    add("--by", metavar="COL", help="smooth each group of rows apart")
    _add_files(parser)
    add("--plot", type=_picture, metavar="FILE", help="draw the fit: .png, .jpg, .svg or .pdf")
    extras = ["slope", "theta", "leverage", "size", "status"]
    add(
        "--add",
        nargs="+",
        default=[],
        choices=extras,
        metavar="WHAT",
        help=f"more columns: {', '.join(extras)}",
    )
    group = parser.add_argument_group("smoothing (default: one tau, chosen by leave-one-out)")
    add = group.add_mutually_exclusive_group().add_argument
    add(
        "--tau",
        nargs="+",
        type=_positive_number("each"),
        metavar="T",
        help="one bandwidth, or one for each predictor; 'each' chooses those",
    )
    add(
        "--span",
        type=_positive_number("auto"),
        metavar="S",
        help="the share of rows in a neighbourhood; 'auto' chooses it",
    )
    add = group.add_argument
    add("--degree", type=int, choices=[0, 1, 2], help="of the local polynomial (default: 1)")
    add(
        "--kernel",
        choices=["gaussian", "tricube", "epanechnikov", "triangular", "uniform"],
        help="default: gaussian, or tricube with a span",
    )
    add(
        "--robust-passes",
        type=_whole_number(0),
        metavar="N",
        help="refits that discount outliers (default: 0)",
    )
    add(
        "--scale",
        choices=["auto", "none", "std", "trimmed"],
        help="what divides each predictor, for distances (default: auto, which is trimmed unless you give "
        "--tau or --coordinates)",
    )
    add("--coordinates", nargs="+", default=[], metavar="COL", help="weigh rows by distance in these columns")
    add(
        "--criterion",
        choices=["auto", "loo", "gcv", "aicc", "correlated"],
        help="for choosing (default: auto, which is correlated where a series shows such noise, else loo)",
    )
    add("--curve", type=_picture, metavar="FILE", help="draw the criterion against tau or span")
    add(
        "--method",
        choices=["auto", "direct", "exact", "tiled", "grid", "tree"],
        help="how the sums are done; direct turns the grid and the tree off (default: auto)",
    )
    add = parser.add_argument_group("uncertainty").add_argument
    _add_band(add, "stderr, lower and upper")
    add(
        "--correct-bias",
        action=argparse.BooleanOptionalAction,
        help="the band allows for the bias of smoothing by default; this flag also adds its centre",
    )
    add("--simultaneous", action="store_true", help="cover the whole curve, and not each point alone")
    add(
        "--derivative",
        nargs="?",
        const=True,
        metavar="COL",
        help="the band is for the slope, in this column of --x",
    )
    add(
        "--variance",
        choices=["auto", "constant", "robust", "correlated"],
        help="the noise: constant is R's, and robust lets its size vary (default: auto, which is robust or "
        "correlated, as the data show)",
    )
    group = parser.add_argument_group("other smoothers")
    add = group.add_mutually_exclusive_group().add_argument
    add("--lowess", action="store_true", help="R's lowess (default: span 2/3, 3 robust passes)")
    add("--logistic", action="store_true", help="the response has two classes, and the fit is a probability")
    add(
        "--model",
        choices=["linear", "poisson", "logistic", "probit"],
        help="the local model: poisson for counts, and logistic or probit for labels or proportions",
    )
    add(
        "--quantiles",
        nargs="+",
        type=_share,
        metavar="P",
        help="the curves with these shares of the rows below them, such as 0.1 0.5 0.9",
    )
    group.add_argument("--exposure", metavar="COL", help="what each count is a count per (--model poisson)")
    group.add_argument(
        "--ridge", type=_positive_number(), metavar="R", help="the local logistic fit's penalty"
    )


def _add_fit(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    either = parser.add_mutually_exclusive_group(required=True).add_argument
    either("--target", metavar="COL", help="the response")
    either("--formula", metavar="TEXT", help='the response and the terms, as in "y ~ x * C(group) | county"')
    add(
        "--model",
        choices=["linear", "logistic", "probit", "softmax", "poisson", "perceptron"],
        default="linear",
        help="default: linear",
    )
    add("--x", nargs="+", metavar="COL", help="the predictors (default: every other column)")
    add("--json", action="store_true", help="print the summary as JSON")
    _add_files(parser)
    add = parser.add_argument_group("the model").add_argument
    add("--exposure", metavar="COL", help="what each count is a count per, such as years at risk (poisson)")
    add("--no-intercept", action="store_true", help="fit no constant term")
    add("--firth", action="store_true", help="logistic: Firth's correction, for separated classes")
    add("--max-epochs", type=_whole_number(1), metavar="N", help="perceptron: most passes (default: 1000)")
    add(
        "--rule",
        choices=["last", "averaged", "pocket"],
        help="perceptron: which weights to keep (default: last)",
    )
    add = parser.add_argument_group("uncertainty").add_argument
    add(
        "--errors",
        choices=["auto", "classical", "HC0", "HC1", "HC2", "HC3", "cluster", "CR1", "HAC"],
        help="the kind of standard errors; auto, the default, tests whether the classical ones hold",
    )
    add(
        "--groups",
        action="append",
        default=[],
        metavar="COL",
        help="each row's cluster, or twice for two ways; it implies --errors cluster",
    )
    add(
        "--lags",
        type=_whole_number(0),
        metavar="N",
        help="Newey and West's errors with N lags; --errors HAC alone chooses them from the data",
    )
    _add_band(add, "lower and upper")
    add("--marginal-effects", action="store_true", help="each column's average effect on the prediction")
    add("--test", nargs="+", metavar="NAME", help="test that these coefficients, columns or terms are all 0")
    add(
        "--plot",
        type=_picture,
        metavar="FILE",
        help="draw the coefficients, or the marginal effects, with intervals",
    )


def _add_predict(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("saved", metavar="MODEL", help="a file that fit or smooth wrote with --save")
    _add_tables(parser)
    group = parser.add_argument_group("uncertainty (default: as when the model was saved)")
    _add_band(group.add_argument, "lower and upper")


def _add_gradcheck(parser: argparse.ArgumentParser) -> None:
    name = "MODULE:NAME"
    parser.add_argument("function", nargs="?", metavar=name, help="a JAX function; MODULE may be a .py file")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--theta", nargs="+", type=float, metavar="VALUE", help="the point to check at")
    add(
        "--size",
        type=_whole_number(1),
        metavar="N",
        help="check at a random vector of this length (default: 3)",
    )
    add("--inputs", metavar=name, help="a tuple (theta, *args), or a function that returns one")
    add = parser.add_argument
    add("--gradient", metavar=name, help="a hand-derived gradient, with the function's arguments")
    add("--hessian", metavar=name, help="a hand-derived Hessian")
    add("--vjp", metavar=name, help="a hand-written VJP, with the function's arguments and a cotangent")
    add("--jvp", metavar=name, help="a hand-written JVP, with the function's arguments and a tangent")
    add(
        "--argnums",
        nargs="+",
        type=_whole_number(0),
        metavar="N",
        help="the inputs to differentiate (default: 0)",
    )
    add("--has-aux", action="store_true", help="the function returns a pair, whose second part is ignored")
    add("--order", type=_whole_number(1), metavar="N", help="2 checks second derivatives too (default: 1)")
    dtypes = ["float64", "float32", "bfloat16", "float16"]
    add("--dtype", choices=dtypes, default="float64", help="no input is wider than this (default: float64)")
    add("--seed", type=_whole_number(0), default=0, help="for random points and directions (default: 0)")


def _add_selftest(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")
    parser.add_argument("--device", choices=_DEVICES, help="where to run (default: JAX's choice)")


def _add_bench(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help="rows of the table (default: all)")
    add("--device", choices=_DEVICES, help="where to run (default: JAX's choice)")
    add(
        "--size",
        type=_whole_number(64),
        help="rows of data (default: each workload's own, or 1/64 of it on a CPU)",
    )
    add(
        "--minutes",
        type=_whole_number(1),
        default=8,
        help="end by then, leaving out the last peers (default: 8)",
    )
    add("--output", default="results", metavar="FOLDER", help="for the report (default: results)")


def make_parser() -> argparse.ArgumentParser:
    firsts = [examples.splitlines()[1] for examples in (_SMOOTH, _FIT, _GRADCHECK)]
    parser = _Parser(
        prog="jlinear",
        description="Local regression, linear models and gradient checks.",
        epilog="\n".join(["examples:", *firsts]),
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, examples, add_arguments in [
        ("smooth", "add a locally weighted fit to a table", _SMOOTH, _add_smooth),
        ("fit", "fit a linear, logistic or other global model to a table", _FIT, _add_fit),
        ("predict", "score new rows with a saved model", _PREDICT, _add_predict),
        ("gradcheck", "check gradients against finite differences", _GRADCHECK, _add_gradcheck),
        ("selftest", "check and time every cost, solver and local method here", _SELFTEST, _add_selftest),
        ("bench", "time large fits here, beside their peers", _BENCH, _add_bench),
    ]:
        add_arguments(commands.add_parser(name, help=summary, description=summary, epilog=examples))
    return parser
