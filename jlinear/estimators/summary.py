"""A fitted model as a table to read, and as plain data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import fdtrc

from .._core.messages import Message, Option, joined, printable
from .._core.status import Status
from .._core.types import Numbers
from ..frames.encoding import Column
from ..frames.times import word_for
from ..inference.errors import Reason, Sandwich
from ..inference.likelihood import Inference
from ..models.model import Model

# What errors="auto" gave, and why.
_CHOICES = {
    Reason.VARIANCE_AGREES: ("classical", "the model's own variance agrees with the data"),
    Reason.VARIANCE_DISAGREES: ("HC3", "the model's own variance disagrees with the data"),
    Reason.NO_LIKELIHOOD: ("HC3", "the loss is not known to be a likelihood"),
    Reason.SURVEY_WEIGHTS: ("HC3", "the weights are not the counts of a frequency table"),
    Reason.CLASS_WEIGHTS: ("HC3", "the classes are weighted"),
    Reason.ABSORBED: (
        "robust",
        "absorbed effects hide whether the model's own variance agrees with the data",
    ),
}
_IN_CHUNKS = "classical", "partial_fit keeps no rows to test the model's variance on"


class Summary(Message):
    """The table's text. `data` has the same facts in a form fit for JSON, with None where undefined."""

    data: dict[str, Any]

    def __repr__(self) -> str:
        return str(self)

    def with_meanings(
        self, columns: Sequence[Column], terms: Sequence[str], classes: Sequence[Any], intercept: bool
    ) -> "Summary":
        """With the class that the coefficients are for, and the unit and the origin of each time.

        A column that is not among the `terms` is transformed by a formula, so no coefficient is its slope.
        """
        about: dict[str, Any] = {}
        lines = []
        if classes:
            about["classes"] = [str(label) for label in classes]
            others = ", ".join(map(repr, classes[1:]))
            lines.append(f"The coefficients are for {others} against {classes[0]!r}.")
        for column in columns:
            if not column.unit:
                continue
            unit = word_for(column.unit)
            meaning = about.setdefault("times", {})[column.name] = {"unit": unit}
            line = f"The slope of {column.name!r} is per {unit}"
            origin = ", counted from "
            if column.name not in terms:
                line = f"The formula takes {column.name!r} in {column.unit_name}"
            elif intercept:
                origin = ", and the intercept is at "
            if column.kind == "date":
                meaning["origin"] = column.start_name
                line += origin + column.start_name
            lines.append(line + ".")
        if not lines:
            return self
        return self._extended(lines, about)

    def with_absorbed(self, levels: dict[str, int]) -> "Summary":
        """With the number of levels that each absorbed category has among the fitted rows."""
        parts = ", ".join(f"{name} ({count:,} levels)" for name, count in levels.items())
        return self._extended([f"The fit absorbs {parts}."], {"absorbed": levels})

    def with_dropped(self, count: int) -> "Summary":
        """With the number of rows that were dropped."""
        return self._extended([f"Rows dropped for a missing entry: {count:,}."], {"dropped": count})

    def _extended(self, lines: Sequence[str], about: dict[str, Any]) -> "Summary":
        summary = Summary(joined("\n", [self, "", *lines]))
        summary.data = self.data | about
        return summary


def summarise_likelihood_fit(
    model: Model,
    names: Sequence[str],
    intercept: bool,
    fit: Inference,
    bounds: Numbers,
    level: float,
    errors: str | None,
    note: str,
    sandwich: Sandwich | None,
    absorbed: int,
    more: dict[str, Any],
) -> Summary:
    """The summary of a likelihood fit. `errors` is None under a prior, and `note` explains a bad status.

    `absorbed` counts the parameters of absorbed categories, and `more` holds further facts.
    """
    linear = model.dispersed
    status = Status(int(fit.status))
    residual_df = int(fit.rows) - int(np.sum(~fit.aliased)) - absorbed
    statistic = "z"
    if linear:
        statistic = "t"
    columns = {
        "estimate": np.where(fit.aliased, np.nan, fit.theta),
        "stderr": fit.stderr,
        statistic: fit.statistic,
        "p_value": fit.p_value,
        "lower": bounds[0],
        "upper": bounds[1],
    }
    adjusted = fit.influence is not None and bool(fit.robust)
    if adjusted:
        columns["df"] = np.where(fit.aliased, np.nan, fit.coefficient_df)
    columns = {key: values.T.ravel() for key, values in columns.items()}
    facts: dict[str, Any] = {"rows": int(fit.rows), "residual_df": residual_df}
    if sandwich is not None and sandwich.clusters is not None:
        facts["clusters"] = int(sandwich.clusters)
    if sandwich is not None and sandwich.lags is not None:
        facts["lags"] = int(sandwich.lags)
    if linear:
        shown = ["sigma", "r_squared", "adjusted_r_squared", "f_statistic", "f_p_value"]
    else:
        shown = []
    if linear and adjusted:
        shown.append("f_df")
    shown += ["deviance", "null_deviance", "log_likelihood", "aic", "bic"]
    if model.shape == "pinball":  # There is no likelihood, and R² is Koenker and Machado's.
        shown = ["r_squared", "deviance", "null_deviance"]
    if errors is None:  # The rest count coefficients, which a prior makes less than free.
        del facts["residual_df"]
        shown = ["r_squared"] * linear + ["deviance", "null_deviance"]
    f_p_value = fdtrc(np.sum(~fit.aliased) - intercept, fit.f_df, fit.f_statistic)
    for name in shown:
        if name == "f_p_value":
            facts[name] = f_p_value
        else:
            facts[name] = getattr(fit, name)
    facts |= more

    notes: list[str] = []
    if status != Status.OK:
        notes.append(Message(f"{status.name}: ", note, "."))
    if linear and not (intercept or absorbed):
        notes.append("With no intercept, R² is uncentred: the fit is measured against 0, not the mean.")
    if errors is None:
        notes.append("A prior biases the estimates, so they have no standard errors; see jl.posterior.")
    elif linear and residual_df <= 0:
        notes.append("There are no residual degrees of freedom, so the noise cannot be measured.")
    elif errors in ("HC2", "HC3") and np.isnan(fit.stderr).all() and status != Status.SEPARATED:
        remedy = Option("errors", "auto")
        notes.append(Message(f"A row has leverage 1, so {errors} is undefined; use ", remedy, "."))
    elif "clusters" in facts and np.isnan(fit.stderr[~fit.aliased]).any() and np.isfinite(fit.root).all():
        notes.append("A coefficient that rests on one cluster has no standard error, since that takes two.")

    about: dict[str, Any] = {"model": model.name, "status": status.name, "errors": errors, "level": level}
    if errors == "auto":
        if sandwich is None:
            errors, reason = _IN_CHUNKS
        else:
            errors, reason = _CHOICES[Reason(int(sandwich.reason))]
        about |= {"errors": errors, "errors_reason": reason}
    contents = "MAP estimates"
    if errors:
        contents = f"{errors} standard errors, {100 * level:g}% intervals"
    title = f"{model.title[:1].upper()}{model.title[1:]} regression, {contents}"
    summary = tabulate(title, about, names, columns, facts, notes, fit.aliased.T.ravel())
    if "errors_reason" not in about or np.isnan(fit.stderr).all():
        return summary
    explained = Summary(summary, f"\n\nThe standard errors are {errors}, since {reason}.")
    explained.data = summary.data
    return explained


def tabulate(
    title: str,
    about: dict[str, Any],
    names: Sequence[str],
    columns: dict[str, Any],
    facts: dict[str, Any],
    notes: Sequence[str],
    aliased: Any = None,
) -> Summary:
    """A row for each coefficient, then the facts about the whole fit, then the notes."""
    rows = [{key: _for_json(values[j]) for key, values in columns.items()} for j in range(len(names))]
    facts = {key: _for_json(value) for key, value in facts.items()}
    cells = [["", *map(label_of, columns)]]
    for j, (name, row) in enumerate(zip(names, rows, strict=True)):
        figures = [_as_text(value) for value in row.values()]
        if aliased is not None and aliased[j]:
            figures = ["aliased"] * len(row)
        cells.append([printable(name), *figures])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    table = ["  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in cells]
    footer = [f"{label_of(key):<20}{_as_text(value):>12}" for key, value in facts.items()]
    if not names:
        table = []
    paragraphs = [joined("\n", lines) for lines in ([title], table, footer, notes) if lines]
    summary = Summary(joined("\n\n", paragraphs))
    coefficients = [{"name": name} | row for name, row in zip(names, rows, strict=True)]
    summary.data = about | {"coefficients": coefficients} | facts | {"notes": list(notes)}
    return summary


def _for_json(value: Any) -> Any:
    if isinstance(value, int):
        return value
    if np.isfinite(value):
        return float(value)
    return None


def _as_text(value: Any) -> str:
    if value is None:
        return "undefined"
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.6g}"


def label_of(key: str) -> str:
    words = {"r_squared": "R²", "p_value": "p-value", "f_": "F ", "aic": "AIC", "bic": "BIC", "_": " "}
    for old, new in words.items():
        key = key.replace(old, new)
    return key
