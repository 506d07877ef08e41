"""Local regression as the lecture writes it, one query at a time in NumPy: the oracle for these tests."""

import itertools

import numpy as np

KERNELS = {
    "gaussian": lambda u: np.exp((u.min() ** 2 - u**2) / 2),
    "tricube": lambda u: np.clip(1 - u**3, 0, None) ** 3,
    "epanechnikov": lambda u: np.clip(1 - u**2, 0, None),
    "triangular": lambda u: np.clip(1 - u, 0, None),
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


def count_sites(X, queries, **neighbourhood):
    """How many distinct rows have weight at each query."""
    seen = (neighbour_weights(X, query, **neighbourhood) > 1e-30 for query in queries)
    site = np.unique(X, axis=0, return_inverse=True)[1].ravel()
    return np.array([len(np.unique(site[near])) for near in seen])


def operator(X, query, w, degree, penalty=None):
    """The matrix that takes y to the coefficients in x − query, by QR with the heaviest rows first."""
    near = np.argsort(-w)[: np.sum(w > 1e-60 * w.max())]
    root = np.sqrt(w[near])
    rows = root[:, None] * design(X[near] - query, degree)
    Q, R = np.linalg.qr(rows if penalty is None else np.vstack([rows, penalty]))
    result = np.zeros((len(R), len(X)))
    result[:, near] = np.linalg.solve(R, Q[: len(near)].T * root)
    return result


def ridge_rows(X, query, degree, ridge, tau, kernel=None):
    """Rows whose squares are the penalty, on the scale of the weights that `neighbour_weights` gives."""
    if kernel in (None, "gaussian"):
        ridge = ridge * np.exp(np.sum(((X - query) / tau) ** 2, axis=1).min() / 2)
    return np.sqrt(ridge) * np.diag(design(tau * np.ones((1, len(query))), degree)[0])[1:]


def operators(X, queries, *, degree=1, weights=1.0, coordinates=None, ridge=0, **neighbourhood):
    X, queries = (np.asarray(a, float).reshape(len(a), -1) for a in (X, queries))
    at, query_at = (X, queries) if coordinates is None else coordinates
    for query, where in zip(queries, query_at, strict=True):
        penalty = ridge_rows(X, query, degree, ridge, **neighbourhood) if ridge else None
        yield operator(X, query, weights * neighbour_weights(at, where, **neighbourhood), degree, penalty)


def coefficients(X, y, queries, **options):
    return np.array([rows @ y for rows in operators(X, queries, **options)])


def values(X, y, queries, **options):
    return coefficients(X, y, queries, **options)[:, 0]


def smoother_matrix(X, queries, **options):
    return np.array([rows[0] for rows in operators(X, queries, **options)])


def lowess(x, y, frac, passes=3):
    """R's lowess, which rounds off its kernel and its robust weights at both ends."""

    def rounded(power):
        return lambda u: np.where(u <= 0.001, 1, np.where(u <= 0.999, (1 - u**power) ** power, 0))

    (sites, site), robust = np.unique(x, return_inverse=True), 1.0
    for _ in range(passes + 1):
        fit = values(x, y, sites, span=frac, kernel=rounded(3), weights=robust)[site]
        robust = rounded(2)(np.abs(y - fit) / (6 * np.median(np.abs(y - fit))))
    return fit


def derivative(function, step):
    """The derivative at 0, from five points on the positive side."""
    return np.array([-25, 48, -36, 16, -3]) @ np.array([function(k * step) for k in range(5)]) / (12 * step)


def sample(rows, predictors, queries=40, seed=0):
    """Seeded rows and queries on [-1, 1], with y = Σ sin 3x + noise."""
    rng = np.random.default_rng(seed)
    X = rng.uniform(-1, 1, (rows, predictors))
    y = np.sin(3 * X).sum(axis=1) + 0.1 * rng.standard_normal(rows)
    return X, y, rng.uniform(-1, 1, (queries, predictors))
