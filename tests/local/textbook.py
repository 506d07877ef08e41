"""Local regression as the lecture writes it, one query at a time in NumPy: the oracle for these tests."""

import itertools

import numpy as np

KERNELS = {
    "gaussian": lambda u: np.exp((u.min() ** 2 - u**2) / 2),
    "tricube": lambda u: np.clip(1 - u**3, 0, None) ** 3,
    "epanechnikov": lambda u: np.clip(1 - u**2, 0, None),
    "uniform": lambda u: 1.0 * (u <= 1),
}


def design(X, degree):
    """The columns 1, each xⱼ, then each xⱼxₖ."""
    terms = itertools.combinations_with_replacement([np.ones(len(X)), *X.T], degree)
    return np.column_stack([np.prod([np.ones(len(X)), *term], axis=0) for term in terms])


def neighbour_weights(at, query, tau=None, span=None, kernel=None):
    distance = np.linalg.norm((at - query) / (1 if tau is None else tau), axis=1)
    if span is not None:
        distance = distance / np.sort(distance)[min(len(at), int(len(at) * span + 1e-5)) - 1]
        distance = distance / np.sqrt(max(span, 1))
    kernel = kernel or ("gaussian" if span is None else "tricube")
    return KERNELS.get(kernel, kernel)(distance)


def operator(X, query, w, degree):
    """The matrix that takes y to the coefficients in x − query, by QR with the heaviest rows first."""
    near = np.argsort(-w)[: np.sum(w > 1e-60 * w.max())]
    root = np.sqrt(w[near])
    Q, R = np.linalg.qr(root[:, None] * design(X[near] - query, degree))
    result = np.zeros((len(R), len(X)))
    result[:, near] = np.linalg.solve(R, Q.T * root)
    return result


def operators(X, queries, *, degree=1, weights=1.0, coordinates=None, **neighbourhood):
    X, queries = (np.asarray(a, float).reshape(len(a), -1) for a in (X, queries))
    at, query_at = (X, queries) if coordinates is None else coordinates
    for query, where in zip(queries, query_at, strict=True):
        yield operator(X, query, weights * neighbour_weights(at, where, **neighbourhood), degree)


def coefficients(X, y, queries, **options):
    return np.array([rows @ y for rows in operators(X, queries, **options)])


def values(X, y, queries, **options):
    return coefficients(X, y, queries, **options)[:, 0]


def smoother_matrix(X, queries, **options):
    return np.array([rows[0] for rows in operators(X, queries, **options)])


def sample(rows, predictors, queries=40, seed=0):
    """Seeded rows and queries on [-1, 1], with y = Σ sin 3x + noise."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, predictors))
    y = np.sin(3 * X).sum(axis=1) + 0.1 * rng.standard_normal(rows)
    return X, y, rng.uniform(-1, 1, (queries, predictors))
