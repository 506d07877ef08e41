import io
import shlex
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from jlinear.cli import main


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs a command line in a scratch folder, after saving `text` there as in.csv."""
    monkeypatch.chdir(tmp_path)

    def run(line, text=None):
        if text is not None:
            (tmp_path / "in.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        try:
            code = main(shlex.split(line))
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err, table=lambda: pd.read_csv(io.StringIO(out)))

    return run


@pytest.fixture
def rows():
    """A hundred rows with a number, a date, a category and two responses."""
    rng = np.random.default_rng(0)
    x, group = rng.uniform(-1, 1, 100).round(3), rng.choice(["a", "b", "c"], 100)
    y = (np.sin(3 * x) + 0.2 * (group == "b") + 0.1 * rng.standard_normal(100)).round(3)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 300, 100), unit="D")
    sick = np.where(x + rng.logistic(size=100) > 0, "yes", "no")
    return pd.DataFrame({"x": x, "day": day, "group": group, "y": y, "sick": sick})
