"""Programs and pickles that were made with a release keep working."""

import functools
import inspect
import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import jlinear as jl
from jlinear.cli import main

# A pickle records scikit-learn's version, and a newer one remarks on it.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def test_every_name_argument_and_flag_stays(releases, capsys):
    @functools.cache
    def flags(command):
        with pytest.raises(SystemExit):
            main([command, "--help"])
        return re.findall(r"--[\w-]+", capsys.readouterr().out)

    def exists(line):
        if " " in line:
            command, flag = line.split()
            if flag.endswith("-"):  # The list was read from a help text that broke a flag over two lines.
                return any(whole.startswith(flag) for whole in flags(command))
            return flag in flags(command)
        name, _, argument = line.rstrip(")").partition("(")
        found = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), jl)
        return found is not None and (not argument or argument in inspect.signature(found).parameters)

    lines = [line for folder in releases for line in (folder / "names.txt").read_text().splitlines()]
    assert [line for line in lines if not exists(line)] == []
    assert not any(map(exists, ["lwr(bandwidth)", "Perceptron.transform", "smooth --bandwidth"]))


def read_queries(folder, name):
    queries = pd.read_csv(folder / "queries.csv", engine="pyarrow")
    if name.startswith("frame-"):
        return queries.assign(day=pd.to_datetime(queries["day"]))
    return queries[["dose", "age"]]


def answer(model, member, queries):
    found = getattr(model, member)
    if not callable(found):
        return found
    if member == "predict_interval" and isinstance(model, jl.LocalRegression):
        return found(queries, correct_bias=False, variance="constant")
    return found(queries)


@pytest.mark.slow
def test_every_pickle_opens_and_answers_as_before(releases):
    for folder in releases:
        answers = json.loads((folder / "answers.json").read_text())
        models = {file.stem: pickle.loads(file.read_bytes()) for file in folder.glob("*.pickle")}
        assert {key.split(".")[0] for key in answers} == set(models)
        for key, expected in answers.items():
            name, member = key.split(".")
            stored_again = pickle.loads(pickle.dumps(models[name]))
            found = answer(stored_again, member, read_queries(folder, name))
            assert_allclose(found, expected, rtol=1e-9, err_msg=key)


def test_every_pickle_is_whole(releases):
    for file in (file for folder in releases for file in folder.glob("*.pickle")):
        model = pickle.loads(file.read_bytes())
        assert clone(model).get_params().keys() == model.get_params().keys()
        if hasattr(model, "summary"):
            assert model.summary().data["status"] == model.status_.name
        if hasattr(model, "errors"):
            assert model.errors in ("classical", "HC3", "HAC", "cluster", "CR1")


def test_a_pickle_holds_its_format_and_a_later_one_is_refused():
    state = jl.LinearRegression().fit([[0.0], [1.0], [2.0]], [0.0, 1.0, 3.0]).__getstate__()
    assert state["_format"] == 3
    with pytest.raises(ValueError, match=r"format 4.*upgrade jlinear"):
        jl.LinearRegression().__setstate__(state | {"_format": 4})


def test_an_unfitted_pickle_gains_the_options_that_came_later():
    model = object.__new__(jl.LinearRegression)
    model.__setstate__({"fit_intercept": False, "prior": None, "errors": "HC1"})
    assert model.get_params() == jl.LinearRegression(False, errors="HC1").get_params()


def test_a_stored_fit_with_an_aliased_column_has_no_effect_for_it():
    x = np.arange(8.0)
    X = np.c_[x, 2 * x]
    with pytest.warns(jl.FitWarning, match="RANK_DEFICIENT"):
        model = jl.LinearRegression(errors="classical").fit(X, x + x % 2)
    state = model.__getstate__() | {"_format": 2}
    del state["_aliases"]
    opened = jl.LinearRegression()
    opened.__setstate__(state)
    assert np.isnan(opened.marginal_effects(X)["estimate"]["x1"])
    assert_allclose(opened.predict_interval(X), model.predict_interval(X))
