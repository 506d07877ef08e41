"""Linear regression, logistic regression, the perceptron and locally weighted regression in JAX."""

import sys

import lazy_loader

# The public names are listed in __init__.pyi, and each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

if "jax" in sys.modules:
    # Its imports add keys to JAX's caches. Inside a caller's first `jit`, that would cost a second compile.
    from ._core import checks  # noqa: F401
