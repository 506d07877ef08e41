"""`--save` and `jlinear predict` give what a fit with `--predict` does."""

import numpy as np
import pytest

import jlinear as jl

SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    "line",
    [
        "fit in.csv --formula 'y ~ bs(x, df=4) + group + day' --errors classical --band prediction",
        pytest.param("fit in.csv --target sick --x x day --model probit --band --level 0.8", marks=SLOW),
        pytest.param("fit in.csv --target count --x x group --model poisson --exposure years", marks=SLOW),
        pytest.param("smooth in.csv --x day --y y x --by group --tau 60 --band --add slope", marks=SLOW),
        pytest.param("smooth in.csv --x x --y sick --logistic --tau 0.5", marks=SLOW),
    ],
)
def test_a_saved_model_scores_as_the_fit_does(cli, rows, tmp_path, line):
    rows["count"] = np.arange(100) % 5
    rows["years"] = 1 + np.arange(100) % 3
    # The new rows alone would not show the order of day and month, or all the levels.
    rows["day"] = rows.day.dt.strftime("%d/%m/%Y")
    new = rows[(rows.day.str[:2] < "13") & (rows.group != "a")]
    new.to_csv(tmp_path / "new.csv", index=False)
    direct = cli(f"{line} --predict new.csv --save model.jlinear", rows.to_csv(index=False))
    (tmp_path / "in.csv").unlink()
    later = cli("predict model.jlinear new.csv")
    assert (direct.code, later.code) == (0, 0), later.err
    assert later.out == direct.out


def test_the_file_opens_from_python_and_no_input_is_replaced(cli, rows, tmp_path):
    line = "fit in.csv --target y --x x group --errors classical"
    assert "named twice" in cli(f"{line} --save in.csv", rows.to_csv(index=False)).err
    assert cli(f"{line} --save model.csv").code == 0
    assert "named twice" in cli("predict model.csv in.csv --output model.csv").err
    assert "named twice" in cli("predict model.csv in.csv --output in.csv").err
    assert "not a jlinear model" in cli("predict in.csv model.csv").err
    table = cli("predict model.csv in.csv --band").table()
    opened = jl.load(tmp_path / "model.csv")
    np.testing.assert_allclose(table.prediction, opened.predict(rows[["x", "group"]]))
    np.testing.assert_allclose(table.upper, opened.predict_interval(rows[["x", "group"]])[1])
    assert "no column 'group'" in cli("predict model.csv in.csv", "x,z\n1,2\n").err
