"""`jlinear fit`: a global model's summary, and its scores for new rows."""

import json
from argparse import Namespace
from typing import Any

import numpy as np
import pandas as pd

import jlinear

from . import cells, tables
from .output import whole, write
from .predictors import design, keep_first_level, learn, new_rows, refuse_repeats
from .terminal import say, with_flags, working

# The other models have the general estimator.
_ESTIMATORS = {
    "linear": "LinearRegression",
    "logistic": "LogisticRegression",
    "softmax": "LogisticRegression",
    "perceptron": "Perceptron",
}


def run(args: Namespace) -> int:
    with whole(args.output, args.file, args.predict) as output:
        with working("reading"):
            table = tables.read(args.file, args, args.target)
            names = args.x or _other_columns(table, args)
            refuse_repeats(table, [*names, args.target])
            table = cells.complete_rows(table, [*names, args.target, args.weights, args.exposure], args)
            y, offset = _target(table, args), _offset(table, args)
            predictors = [learn(table, name, args) for name in names]
            if args.no_intercept:
                keep_first_level(predictors, table, args)
            X, weights = design(predictors, table, args), cells.weights(table, args)
            rows, queries = new_rows(predictors, args, args.exposure) if args.predict else (table, X)
            new_offset = _offset(rows, args)
        classes = list(y.categories) if isinstance(y, pd.Categorical) else None
        with working("fitting"):
            model = _estimator(args).fit(X, y.codes if classes else y, sample_weight=weights, **offset)
            if classes and len(classes) > 2:  # The summary names its rows by the classes.
                model.classes_ = np.array(classes, object)
            summary = model.summary(args.level)
            scores = _scores(model, queries, new_offset, classes, args) if args.predict or args.output else {}
        if output:
            with working("writing"):
                write(rows, scores, output, args.decimal)
    target = table.column(args.target).name
    if args.json:
        about = {"target": target} | ({"classes": classes} if classes else {})
        listed = {"predictions": _records(scores)} if scores and not output else {}
        notes = {"notes": list(map(with_flags, summary.data["notes"]))}
        print(json.dumps(about | summary.data | notes | listed, indent=1, allow_nan=False))
    elif scores and not output:
        write(rows, scores, None, args.decimal)
    else:
        print(
            f"Target: {target}"
            + (f" ({', '.join(map(repr, classes[1:]))} against {classes[0]!r})" if classes else "")
        )
        print(with_flags(summary))
    return 0


def _target(table: tables.Table, args: Namespace) -> pd.Series | pd.Categorical:
    if args.model not in ("linear", "poisson"):
        return cells.labels(table, args.target, args)
    y = cells.numbers(table, args.target, args)
    if args.model == "poisson":
        table.refuse_first(table.column(args.target), y < 0, "is negative, and --model poisson needs counts")
    return y


def _offset(table: tables.Table, args: Namespace) -> dict[str, np.ndarray]:
    if args.exposure is None:
        return {}
    exposure = cells.numbers(table, args.exposure, args)
    table.refuse_first(table.column(args.exposure), exposure <= 0, "is an exposure, so it must be above 0")
    return {"offset": np.log(exposure.to_numpy())}


def _other_columns(table: tables.Table, args: Namespace) -> list[str]:
    taken = [
        table.column(name).name for name in (args.target, args.weights, args.exposure) if name is not None
    ]
    if "" in table.cells.columns:  # R and pandas write their row numbers in such a column.
        say("a column with no name is not used as a predictor")
    names = [name for name in table.cells.columns if name and name not in taken]
    if not names:
        raise ValueError(f"{table.source} has no column left to be a predictor")
    return names


def _estimator(args: Namespace) -> Any:
    options = {
        name: vars(args)[name] for name in ("errors", "firth", "max_epochs", "rule") if vars(args)[name]
    }
    if args.model not in _ESTIMATORS:
        options["model"] = getattr(jlinear, args.model)
    name = _ESTIMATORS.get(args.model, "GeneralizedLinearRegression")
    return getattr(jlinear, name)(fit_intercept=not args.no_intercept, **options)


def _scores(
    model: Any, X: pd.DataFrame, offset: dict[str, np.ndarray], classes: list[str] | None, args: Namespace
) -> dict[str, np.ndarray]:
    scores = {"prediction": model.predict(X, **offset)}
    if args.model == "probit":
        scores = {"prediction": scores["prediction"] >= 0.5, "probability": scores["prediction"]}
    if classes and len(classes) == 2:
        scores["prediction"] = np.array(classes, object)[scores["prediction"].astype(int)]
    if args.model == "logistic":
        scores["probability"] = model.predict_proba(X)[:, 1]
    if classes and args.model == "softmax":
        scores |= {f"probability_{c}": p for c, p in zip(classes, model.predict_proba(X).T, strict=True)}
    if args.band:
        scores["lower"], scores["upper"] = model.predict_interval(X, args.level, kind=args.band)
    return scores


def _records(scores: dict[str, np.ndarray]) -> list[dict[str, Any]]:
    frame = pd.DataFrame(scores)
    return frame.astype(object).where(frame.notna(), None).to_dict("records")
