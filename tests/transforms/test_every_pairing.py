"""The whole table of functions, transforms and float types."""

import itertools

import jax
import pytest

from tests.transforms.test_pairings import CHEAP, DTYPES, SOLVERS, TRANSFORMS, check

pytestmark = pytest.mark.slow

PAIRS = list(itertools.product(TRANSFORMS, repeat=2))
# A solver takes long to compile, so its pairings are strung into a few chains.
CHAINS = [
    ("jit", "jit", "vmap", "vmap", "grad", "jit"),
    ("jit", "jvp", "vmap", "jit"),
    ("jit", "grad", "grad", "vmap"),
    ("vmap", "jvp", "jvp", "jit"),
    ("jvp", "grad"),
    ("grad", "jvp"),
]
# The other solvers are built on `fit`, and get the first two chains, which hold every transform.
CORE = ["train", "fit linear", "fit logistic", "lwr"]


def test_the_chains_hold_every_pairing():
    assert {pair for chain in CHAINS for pair in itertools.pairwise(chain)} == set(PAIRS)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CHEAP)
def test_the_formulas(name, dtype):
    for transforms in [*zip(TRANSFORMS), *PAIRS]:
        check(name, transforms, dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", SOLVERS)
def test_the_solvers(name, dtype):
    for transforms in CHAINS if name in CORE else CHAINS[:2]:
        check(name, transforms, dtype)
    jax.clear_caches()
