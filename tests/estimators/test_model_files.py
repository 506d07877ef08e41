"""`jl.save` and `jl.load`: the same numbers come back, and a stranger's file runs nothing."""

import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest

import jlinear as jl

KNOT = 0.4
FORMULA = (
    "log(y) ~ bs(x, df=4) + poly(z, 2) + C(k) + C(g, contr.sum):center(x * z) + day + offset(x) "
    "+ I((x > 0.5) & (g == 'a')) + np.sin(2 * np.pi * z) + I(z.clip(KNOT)**3)"
)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    numbers = dict(zip("xyz", rng.random((3, 60)), strict=True))
    labels = {"g": rng.choice(list("abc"), 60), "k": rng.integers(0, 3, 60)}
    return pd.DataFrame(numbers | labels | {"day": pd.date_range("2020", periods=60, tz="UTC")})


FITS = {
    "formula": lambda d: jl.LinearRegression(formula=FORMULA, errors="HC1").fit(d),
    "absorbed": lambda d: jl.LinearRegression(formula="y ~ x | g + k", errors="classical").fit(d),
    "classes": lambda d: jl.LogisticRegression(prior=jl.Prior(1.0)).fit(d[["x", "day"]], d.g),
    "perceptron": lambda d: jl.Perceptron().fit(d[["x", "g"]], d.g == "a"),
    "bayesian": lambda d: jl.BayesianLinearRegression().fit(d[["x"]], d.y),
    "quantiles": lambda d: jl.GeneralizedLinearRegression(jl.quantile([0.2, 0.8])).fit(d[["x"]], d.y),
    "local": lambda d: jl.LocalRegression().fit(d[["x"]], np.sin(6 * d.x) + d.y),
    "local labels": lambda d: jl.LocalLogisticRegression(pd.Timedelta(days=20)).fit(d[["day"]], d.y > 0.5),
}


@pytest.mark.parametrize(
    "name", [name if name == "formula" else pytest.param(name, marks=pytest.mark.slow) for name in FITS]
)
def test_a_fit_comes_back_whole(name, table, tmp_path):
    fitted = FITS[name](table)
    jl.save(fitted, tmp_path / "model")
    opened = jl.load(tmp_path / "model")
    new = table[list(fitted.feature_names_in_)].iloc[5:8]
    np.testing.assert_array_equal(opened.predict(new), fitted.predict(new))
    assert opened.get_params() == fitted.get_params()
    if hasattr(fitted, "summary"):
        assert opened.summary() == fitted.summary()


@pytest.fixture(scope="module")
def whole(table, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "model"
    jl.save(jl.LinearRegression(formula="y ~ center(x)", errors="classical").fit(table), path)
    return path.read_bytes()


def edited(data, old, new, array=None):
    """A file with sound checksums, as a stranger would make it."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(buffer, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name == "model.json":
                assert old.encode() in content
                content = content.replace(old.encode(), new.encode())
            target.writestr(name, array if name == "0.npy" and array else content)
    return buffer.getvalue()


CODE = [
    "open('ran', 'w')",
    "np.save('ran', 1)",
    "__import__('pathlib').Path('ran').touch()",
    "_c78_.to_csv('ran')",
    "np.log.__class__",
    "center(_c78_, _state=1)",
    "center(_c78_, '\")+open(chr(114),chr(119))#')",
    "I([open('ran', 'w') for _c78_ in [1]])",
    "I(9**9**9)",
]


@pytest.mark.parametrize("code", CODE)
@pytest.mark.parametrize("place", ["center(_c78_)", "center(x)"])
def test_code_in_a_factor_or_in_the_text_is_refused(whole, place, code, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if place == "center(x)":
        code = "{" + code.replace("_c78_", "x") + "}"
    (tmp_path / "model").write_bytes(edited(whole, place, json.dumps(code)[1:-1]))
    with pytest.raises(ValueError, match="holds no code"):
        jl.load("model")
    assert [path.name for path in tmp_path.iterdir()] == ["model"]


def object_array():
    buffer = io.BytesIO()
    np.save(buffer, np.array([{}]))
    return buffer.getvalue()


BAD_FILES = {
    "is damaged": [
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"\x93NUMPY\x01", b"\x93NUMPY\x02"),
        lambda data: data.replace(b"classical", b"classicaL"),
        lambda data: edited(data, "format", "format", object_array()),
        lambda data: edited(data, '"LinearRegression"', '"fit"'),
        # A side in the form that a pickle has would bring its own pickled variables.
        lambda data: edited(data, '["offset", null]', '["offset", {"tuple": [0, [], [], {"array": 0}, ""]}]'),
    ],
    "newer jlinear": [
        lambda data: edited(data, '"version": 1', '"version": 2'),
        lambda data: edited(data, '["_format", ', '["_format", 9'),
        lambda data: edited(data, '{"status"', '{"mood"'),
    ],
    "not a jlinear model": [lambda data: b"", lambda data: b"x,y\n1,2\n"],
    "looks like a pickle": [lambda data: pickle.dumps(1)],
}


@pytest.mark.parametrize(
    ("message", "spoil"), [(m, spoil) for m, each in BAD_FILES.items() for spoil in each]
)
def test_a_bad_file_gets_a_clear_error(whole, message, spoil, tmp_path):
    (tmp_path / "model").write_bytes(spoil(whole))
    with pytest.raises(ValueError, match=message):
        jl.load(tmp_path / "model")


def squared(x):
    return x**2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d: jl.LinearRegression(), "fitted"),
        (lambda d: jl.LinearRegression(formula="y ~ squared(x)", errors="classical").fit(d), "holds no code"),
        (
            lambda d: jl.LocalRegression(1.0, kernel=lambda u: 1 / (1 + u * u)).fit(d[["x"]], d.y),
            "plain data",
        ),
    ],
)
def test_what_needs_code_is_not_saved(table, make, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        jl.save(make(table), tmp_path / "model")
    assert not (tmp_path / "model").exists()
