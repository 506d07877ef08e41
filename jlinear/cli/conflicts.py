"""Options that do not go together. None is ignored in silence."""

from argparse import Namespace

_OF_A_BAND = "band level variance correct_bias simultaneous derivative"
_NOT_WITH = {
    "--lowess": f"tau degree kernel scale coordinates criterion curve method weights add save {_OF_A_BAND}",
    "--logistic": "robust_passes criterion method variance",
    "--model": "robust_passes variance",
    "--quantiles": "robust_passes variance",
    "--model linear": "firth max_epochs rule exposure",
    "--model logistic": "max_epochs rule exposure",
    "--model probit": "firth max_epochs rule exposure",
    "--model softmax": "firth max_epochs rule exposure",
    "--model poisson": "firth max_epochs rule",
    "--model perceptron": "band level errors groups lags marginal_effects test plot firth exposure",
}


def resolve_options(args: Namespace) -> None:
    """Refuse what conflicts, then fill in the defaults that depend on other options."""
    if args.command not in ("smooth", "fit", "predict"):
        return
    _require(
        args.decimal is None or args.decimal != args.thousands,
        "--decimal and --thousands must be different marks",
    )
    args.decimal = args.decimal or {",": ".", ".": ","}.get(args.thousands)
    _require(not set(args.numeric) & set(args.categorical), "a column cannot be --numeric and --categorical")
    if args.command == "predict":
        return
    _require(not args.file == args.predict == "-", "standard input can be FILE or --predict, but not both")
    if args.command == "smooth":
        _resolve_smooth(args)
    else:
        _resolve_fit(args)
    args.level = args.level or 0.95


def _resolve_fit(args: Namespace) -> None:
    _refuse_with(f"--model {args.model}", args)
    _require(args.predict or args.output or args.save or not args.band, "--band needs --predict or --output")
    _require(args.band != "prediction" or args.model == "linear", "--band prediction needs --model linear")
    _require(not (args.formula and args.x), "--formula names the predictors, so drop --x")
    _require(not args.groups or args.lags is None, "--groups and --lags ask for different errors; keep one")
    if args.errors is None and args.groups:
        args.errors = "cluster"
    elif args.errors is None and args.lags is not None:
        args.errors = "HAC"
    clustered = args.errors in ("cluster", "CR1")
    _require(clustered == bool(args.groups), "--errors cluster (or CR1) and --groups go together")
    _require(args.errors == "HAC" or args.lags is None, "--lags is for --errors HAC")
    printed = args.json or args.output or not args.predict
    _require(
        printed or not (args.test or args.marginal_effects),
        "--predict prints its rows alone; pass --output or --json",
    )


def _resolve_smooth(args: Namespace) -> None:
    if args.lowess:
        _refuse_with("--lowess", args)
        _require(len(args.x) == len(args.y) == 1, "--lowess takes one --x and one --y")
        _require(args.span != "auto", "--lowess needs a number for --span")
    if args.logistic:
        _refuse_with("--logistic", args)
        _require(len(args.y) == 1, "--logistic takes one --y")
        _require(not {"leverage", "size"} & set(args.add), "--logistic has no leverage or size to add")
    if args.model == "linear":
        args.model = None
    if args.model:
        _refuse_with("--model", args)
        _require(len(args.y) == 1, "--model takes one --y")
        _require("size" not in args.add, "--model has no size to add")
        _require(args.band != "prediction", "--band prediction needs --model linear")
    if args.quantiles:
        _resolve_quantiles(args)
    _require(args.model == "poisson" or args.exposure is None, "--exposure needs --model poisson")
    _require(args.logistic or args.ridge is None, "--ridge needs --logistic")
    _require(len(args.y) == 1 or not args.robust_passes, "--robust-passes takes one --y")
    _require(not (args.predict and "leverage" in args.add), "the rows of --predict have no leverage")
    tau = args.tau or []
    columns = len(args.coordinates or args.x)
    measured = "--x"
    if args.coordinates:
        measured = "--coordinates"
    _require(len(tau) < 2 or "each" not in tau, "--tau takes numbers or 'each', but not both")
    _require(
        len(tau) in (0, 1, columns),
        f"--tau has {len(tau)} numbers; give one, or one for each column of {measured}",
    )
    args.chooses = not args.lowess and args.span in (None, "auto") and tau in ([], ["each"])
    _require(
        args.chooses or not args.criterion,
        "--criterion has nothing to choose; drop --tau, or pass --span auto",
    )
    _require(
        (args.chooses and not tau) or not args.curve,
        "--curve needs one value to choose; drop --tau, or pass --span auto",
    )
    if _asks_for_band(args):
        args.band = args.band or "confidence"
    _require(
        args.band != "prediction" or not (args.logistic or args.simultaneous or args.derivative),
        "--band prediction does not go with --logistic, --simultaneous or --derivative",
    )
    _require(
        args.derivative is not True or len(args.x) == 1, "--derivative needs the name of a column of --x"
    )
    _require(not (args.derivative and args.degree == 0), "a fit of --degree 0 has no slope")
    _require(
        "correlated" not in (args.criterion, args.variance) or len(args.x + args.coordinates) == 1,
        "correlated noise runs along one predictor, so give one --x and no --coordinates",
    )


def _resolve_quantiles(args: Namespace) -> None:
    _refuse_with("--quantiles", args)
    args.quantiles = sorted(set(args.quantiles))
    _require(len(args.y) == 1, "--quantiles takes one --y")
    _require("size" not in args.add, "--quantiles has no size to add")
    _require(args.band != "prediction", "--quantiles 0.025 0.975 is itself a prediction band; drop --band")
    if len(args.quantiles) > 1:
        _require(not _asks_for_band(args), "a band is for one curve, so give --quantiles one level")
        _require(
            not args.plot or (len(args.x) == 1 and not args.coordinates),
            "--plot draws several quantiles over one --x; with more columns, give one level",
        )


def _asks_for_band(args: Namespace) -> bool:
    return args.correct_bias is not None or any(vars(args)[name] for name in _OF_A_BAND.split())


def _refuse_with(flag: str, args: Namespace) -> None:
    for name in _NOT_WITH[flag].split():
        value = vars(args)[name]
        _require(
            value in (None, []) or value is False, f"--{name.replace('_', '-')} does not apply to {flag}"
        )


def _require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)
