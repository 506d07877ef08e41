"""The data of the absorbed workload, and a plain NumPy fit that its answers are held against."""

import numpy as np
import pandas as pd

SLOPES = ["x1", "x2", "x3", "x4", "x5"]
FORMULA = f"y ~ {' + '.join(SLOPES)} | unit + period"
ROWS_PER_UNIT = 20
PERIODS = 100


def panel(rows: int, dtype: np.dtype) -> pd.DataFrame:
    """Each row has a random unit and period. The columns are correlated with their effects."""
    rng = np.random.default_rng(0)
    units = max(2, rows // ROWS_PER_UNIT)
    frame = pd.DataFrame({"unit": rng.integers(units, size=rows), "period": rng.integers(PERIODS, size=rows)})
    effects = rng.standard_normal(units)[frame["unit"]] + rng.standard_normal(PERIODS)[frame["period"]]
    X = rng.standard_normal((rows, len(SLOPES))) + effects[:, None] / 2
    frame[SLOPES] = X.astype(dtype)
    frame["y"] = (X @ np.linspace(-1, 1, len(SLOPES)) + effects + rng.standard_normal(rows)).astype(dtype)
    return frame


def slopes_and_errors(frame: pd.DataFrame) -> np.ndarray:
    """Means are taken off in turn until none is left. The errors are clustered by unit, as fixest's are."""
    while (alone := ~frame["unit"].duplicated(keep=False) | ~frame["period"].duplicated(keep=False)).any():
        frame = frame[~alone]
    unit, period = (pd.factorize(frame[name])[0] for name in ("unit", "period"))
    columns = np.array(frame[[*SLOPES, "y"]].T, float, order="C")
    for column in columns:
        largest = np.inf
        while largest > 1e-13:
            for codes in unit, period:
                means = np.bincount(codes, column) / np.bincount(codes)
                column -= means[codes]
                largest = np.abs(means).max()
    X = columns[:-1]
    theta = np.linalg.lstsq(X.T, columns[-1])[0]
    scores = np.array([np.bincount(unit, x * (columns[-1] - theta @ X)) for x in X])
    moves = np.linalg.solve(X @ X.T, scores)
    rows = len(frame)
    clusters = unit.max() + 1
    correction = clusters / (clusters - 1) * (rows - 1) / (rows - len(X) - period.max() - 1)
    return np.array([theta, np.sqrt(correction * np.sum(moves**2, axis=1))])
