"""The whole table of functions, transforms and float types."""

import jax
import pytest

from tests.transforms.test_pairings import CHEAP, DTYPES, PAIRS, SOLVERS, TRANSFORMS, check

CORE = [*CHEAP, "train", "fit linear", "fit logistic", "lwr"]
# The other solvers are built on `fit`, and take long to compile. These chains put each transform on them.
CHAINS = [("jit", "vmap", "grad"), ("jit", "jvp", "vmap")]


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", CHEAP | SOLVERS)
def test_every_pairing(name, dtype):
    for transforms in [*zip(TRANSFORMS), *PAIRS] if name in CORE else CHAINS:
        check(name, transforms, dtype)
    jax.clear_caches()
