"""Every public name has a docstring with shapes and an example, and the example gives the output shown."""

import doctest
import re
from pathlib import Path

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
import pytest

import jlinear as jl

PUBLIC = {name: getattr(jl, name) for name in jl.__all__ if name != "plot"}
PUBLIC |= {f"plot.{name}": getattr(jl.plot, name) for name in jl.plot.__all__}
# The reference says that the examples assume these.
IMPORTS = {"jax": jax, "jnp": jnp, "np": np, "optax": optax, "pd": pd, "jl": jl}
# Such as (m,), (m, n), (n + 1,) or (batch, queries, heads).
SHAPE = re.compile(r"\((\w+( [+−] 1)?,( [\w +−.]+,?)*)\)")
TAKE_NO_ARRAYS = {
    "FitWarning",
    "compare",
    "load",
    "save",
    "plot.bandwidth_curve",
    "plot.coefficients",
    "plot.training_curves",
    "plot.varying_coefficient",
}
TAKE_ANY_SHAPE = {"Kernel", "check_gradient", "assert_gradient"}
# conftest.py changes these, and a reader's are as JAX sets them.
JAX_DEFAULTS = {
    "jax_enable_x64": False,
    "jax_numpy_rank_promotion": "allow",
    "jax_numpy_dtype_promotion": "standard",
}


def examples_of(name):
    return doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__ or "", dict(IMPORTS), name, None, 0)


def test_every_public_name_has_an_example():
    def shows_itself(name):
        # A result's class is shown by the call that returns it.
        is_result = hasattr(PUBLIC[name], "_fields")
        return any(is_result or f"jl.{name}" in example.source for example in examples_of(name).examples)

    assert [name for name in PUBLIC if not shows_itself(name)] == []
    # Without this heading, the site would show the example as a quotation.
    assert [name for name, value in PUBLIC.items() if "Examples:\n" not in value.__doc__] == []


def test_every_public_name_gives_its_shapes():
    needed = PUBLIC.keys() - TAKE_NO_ARRAYS - TAKE_ANY_SHAPE
    assert [name for name in needed if not SHAPE.search(PUBLIC[name].__doc__.partition(">>>")[0])] == []


def test_the_api_page_lists_every_public_name():
    page = (Path(__file__).resolve().parents[2] / "docs" / "api.md").read_text("utf-8")
    assert [name for name in jl.__all__ if not re.search(rf"`{name}\b", page)] == []


@pytest.fixture
def as_a_reader():
    before = {setting: getattr(jax.config, setting) for setting in JAX_DEFAULTS}
    for setting, value in JAX_DEFAULTS.items():
        jax.config.update(setting, value)
    yield
    for setting, value in before.items():
        jax.config.update(setting, value)
    plt.close("all")


@pytest.mark.slow
@pytest.mark.usefixtures("as_a_reader")
@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_runs(name):
    report = []
    result = doctest.DocTestRunner(verbose=False).run(examples_of(name), out=report.append)
    assert not result.failed, "".join(report)
