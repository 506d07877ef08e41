"""Linear regression, logistic regression, the perceptron and locally weighted regression in JAX."""

import lazy_loader

# The public names are listed in __init__.pyi, and each loads on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
