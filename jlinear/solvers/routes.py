"""Which solver a fit gets: the one that factors the whole Hessian, or the one that needs only products.

The first is exact on the hardest data, and gives standard errors. Its time grows with the cube of the
coefficients, and it makes no use of zeros.
"""

import jax
import numpy as np

from .._core.checks import as_array, is_concrete
from .._core.sparse import Matrix, is_sparse
from ..models.model import Model
from ..models.priors import Prior
from .inputs import MAX_COLUMNS, check_prior

# Beyond this many coefficients, a factor for each face of a lasso costs more than products do.
_FEW_WITH_CORNERS = 128
# Beyond this many, the Hessian of a vector z costs more than products do.
_FEW_WITH_VECTORS = 512
# Up to this many, the Hessian of a sparse X costs little more than products do.
_FEW_SPARSE = 64
# With this many rows for each coefficient, reading them a few times beats reading them for each product.
_TALL = 256


def takes_products(model: Model, X: Matrix, prior: Prior | None, needs: dict[str, bool]) -> bool:
    """`needs` says which of the caller's options need the whole Hessian, in words for the user."""
    check_prior(prior)
    rows, columns = X.shape
    coefficients = columns * model.outputs
    needs = needs | {"a prior whose precision is a matrix": prior is not None and _is_matrix(prior)}
    need = next((option for option, given in needs.items() if given), None)
    if need is not None:
        if coefficients > MAX_COLUMNS:
            raise ValueError(
                f"{need} needs the whole Hessian, which is too large for the {coefficients:,} coefficients "
                f"of X's {columns:,} columns; the most is {MAX_COLUMNS:,}"
            )
        if is_sparse(X) and not is_concrete(X, prior):
            raise ValueError(f"{need} needs the whole Hessian, which a sparse X cannot give under a trace")
        return False
    if coefficients > MAX_COLUMNS or is_sparse(X):
        return True
    if prior is None or _is_flat(prior) or rows >= _TALL * coefficients:
        return False
    if model.width is not None and not model.convex:
        return False
    if prior.has_corners:
        return coefficients > _FEW_WITH_CORNERS
    return model.width is not None and coefficients > _FEW_WITH_VECTORS


def has_cheap_factor(model: Model, X: Matrix, prior: Prior | None) -> bool:
    """Whether a caller who may want standard errors should have the Hessian factored at once."""
    most = MAX_COLUMNS
    if is_sparse(X):
        most = _FEW_SPARSE
    return _is_flat(prior) and X.shape[1] * model.outputs <= most


def _is_matrix(prior: Prior) -> bool:
    return as_array("the prior's precision", prior.precision, (0, 1, 2)).ndim == 2


def _is_flat(prior: Prior | None) -> bool:
    """Whether a prior is known to leave every coefficient free."""
    if prior is None:
        return True
    if prior.lower is not None or prior.upper is not None:
        return False
    parts = [part for part in (prior.precision, prior.l1) if part is not None]
    return not any(isinstance(part, jax.core.Tracer) or np.any(np.asarray(part)) for part in parts)
