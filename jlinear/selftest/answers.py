"""The textbook's answers, in NumPy and float64. Nothing here shares code with the library."""

import numpy as np
from scipy.special import expit, log_expit, log_ndtr, log_softmax, softmax


def _probit_error(z: np.ndarray, y: np.ndarray) -> np.ndarray:
    sign = 2 * y - 1
    return -sign * np.exp(-(z**2) / 2 - log_ndtr(sign * z)) / np.sqrt(2 * np.pi)


def _scores(z: np.ndarray) -> np.ndarray:
    return np.pad(z, ((0, 0), (1, 0)))


# Each row's loss and its derivative in z, by the model's name.
_ROWS = {
    "linear": lambda z, y: ((z - y) ** 2 / 2, z - y),
    "logistic": lambda z, y: (-log_expit((2 * y - 1) * z), expit(z) - y),
    "perceptron": lambda z, y: (((z >= 0) - y) * z, (z >= 0) - y),
    "poisson": lambda z, y: (np.exp(z) - y * z, np.exp(z) - y),
    "probit": lambda z, y: (-log_ndtr((2 * y - 1) * z), _probit_error(z, y)),
    "softmax": lambda z, y: (
        -log_softmax(_scores(z), axis=1)[np.arange(len(y)), y.astype(int)],
        (softmax(_scores(z), axis=1) - np.eye(z.shape[1] + 1)[y.astype(int)])[:, 1:],
    ),
}
MODELS = tuple(_ROWS)


def cost(model: str, theta: np.ndarray, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The cost and its gradient."""
    losses, errors = _ROWS[model](X @ theta, y)
    return losses.sum(), X.T @ errors


def least_squares(X: np.ndarray, y: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    root = np.sqrt(weights * np.ones(len(y)))
    return np.linalg.lstsq(root[:, None] * X, root * y)[0]


def logistic(
    X: np.ndarray, y: np.ndarray, weights: np.ndarray | float = 1.0, firth: bool = False
) -> np.ndarray:
    theta = np.zeros(X.shape[1])
    for _ in range(15):
        h = expit(X @ theta)
        inverse = np.linalg.inv((X.T * weights * h * (1 - h)) @ X)
        if firth:
            leverage = h * (1 - h) * np.sum(X @ inverse * X, axis=1)
        else:
            leverage = 0
        theta += inverse @ (X.T @ (weights * (y - h) + leverage * (0.5 - h)))
    return theta


def lasso(X: np.ndarray, y: np.ndarray, l1: float) -> np.ndarray:
    gram = X.T @ X
    pulls = X.T @ y
    theta = np.zeros(X.shape[1])
    for j in list(range(len(theta))) * 100:
        pull = pulls[j] - gram[j] @ theta + gram[j, j] * theta[j]
        theta[j] = np.sign(pull) * max(abs(pull) - l1, 0) / gram[j, j]
    return theta


def perceptron(X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """θ after one pass."""
    theta = np.zeros(X.shape[1])
    for x, label in zip(X, y, strict=True):
        theta += (label - (theta @ x >= 0)) * x
    return theta


def descent(X: np.ndarray, y: np.ndarray, rate: float, steps: int) -> np.ndarray:
    theta = np.zeros(X.shape[1])
    for _ in range(steps):
        theta -= rate * cost("linear", theta, X, y)[1]
    return theta


def local(
    x: np.ndarray, y: np.ndarray, queries: np.ndarray, tau: float, kernel: str, likelihood: bool = False
) -> np.ndarray:
    """The local linear θᵀx at each query."""
    values = []
    for query in queries:
        u = np.linalg.norm(x - query, axis=1) / tau
        if kernel == "gaussian":
            weights = np.exp(-(u**2) / 2)
        else:
            weights = np.maximum(1 - u**3, 0) ** 3
        design = np.column_stack([np.ones(len(x)), x - query])
        values.append((logistic if likelihood else least_squares)(design, y, weights)[0])
    return np.array(values)


def attention(query: np.ndarray, key: np.ndarray, value: np.ndarray) -> np.ndarray:
    """Causal local linear attention, with a ridge of 1."""
    features = key.shape[1]
    penalty = np.diag([0] + [1] * features)
    outputs = []
    for count, at in enumerate(query, start=1):
        design = np.column_stack([np.ones(count), key[:count] - at])
        weighted = design.T * softmax(key[:count] @ at / np.sqrt(features))
        outputs.append(np.linalg.solve(weighted @ design + penalty, weighted @ value[:count])[0])
    return np.array(outputs)
