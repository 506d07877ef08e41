"""Programs and pickles that were made with a release keep working."""

import functools
import inspect
import json
import pickle
import re

import pandas as pd
import pytest
from numpy.testing import assert_allclose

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
            return flag in flags(command)
        name, _, argument = line.rstrip(")").partition("(")
        found = functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), jl)
        return found is not None and (not argument or argument in inspect.signature(found).parameters)

    lines = [line for folder in releases for line in (folder / "names.txt").read_text().splitlines()]
    assert [line for line in lines if not exists(line)] == []
    assert not any(map(exists, ["lwr(bandwidth)", "Perceptron.transform", "smooth --bandwidth"]))


def test_every_pickle_opens_and_answers_as_before(releases):
    for folder in releases:
        queries = pd.read_csv(folder / "queries.csv", engine="pyarrow")
        answers = json.loads((folder / "answers.json").read_text())
        models = {file.stem: pickle.loads(file.read_bytes()) for file in folder.glob("*.pickle")}
        assert {key.split(".")[0] for key in answers} == set(models)
        for key, expected in answers.items():
            name, member = key.split(".")
            found = getattr(pickle.loads(pickle.dumps(models[name])), member)
            assert_allclose(found(queries) if callable(found) else found, expected, rtol=1e-9, err_msg=key)
