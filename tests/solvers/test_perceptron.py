import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.problems import THETA, problem


def lectures_rule(X, y, weights, epochs):
    """θ after every visit, and the number of updates."""
    theta, path, updates = np.zeros(X.shape[1]), [], 0
    for x, label, w in [*zip(X, y, weights, strict=True)] * epochs:
        h = float(x @ theta >= 0)
        theta, updates = theta + w * (label - h) * x, updates + (h != label)
        path.append(theta)
    return np.array(path), updates


@pytest.mark.parametrize("rule", ["last", "averaged", "pocket"])
def test_each_rule_on_classes_that_overlap(rule):
    X, y, w = problem("perceptron")
    path, updates = lectures_rule(X, y, w, 9)
    ends = path[59::60]
    pocket = ends[np.argmin([w @ ((X @ theta >= 0) != y) for theta in ends])]
    result = jl.fit(jl.perceptron, X[:, 1:], y, weights=w, intercept=True, rule=rule, max_steps=9)
    assert_allclose(result.theta, {"last": path[-1], "averaged": path.mean(axis=0), "pocket": pocket}[rule])
    assert (int(result.status), int(result.steps), int(result.updates)) == (jl.Status.MAX_STEPS, 9, updates)


def test_it_stops_only_on_a_clean_pass():
    X, y = np.arange(10, 18)[:, None], [0, 0, 0, 0, 1, 1, 1, 1]
    model = jl.Perceptron().fit(X, y)
    assert ([*model.intercept_, *model.coef_[0]], model.updates_, model.n_iter_) == ([-27, 2], 179, 78)
    assert model.score(X, y) == 1
    with pytest.warns(jl.FitWarning, match="MAX_STEPS: mistakes remained"):
        jl.Perceptron(max_epochs=77).fit(X, y)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_any_order_keeps_the_mistake_bound(seed):
    X = problem("perceptron", seed)[0]
    y, margin = 1.0 * (X @ THETA >= 0), np.abs(X @ THETA).min() / np.linalg.norm(THETA)
    first, again, other = (jl.fit(jl.perceptron, X, y, key=jax.random.key(k)) for k in (0, 0, 1))
    assert first.status == 0
    assert int(first.updates) <= np.sum(X**2, axis=1).max() / margin**2
    assert first.theta.tolist() == again.theta.tolist() != other.theta.tolist()
    assert jl.perceptron.hypothesis(first.theta, X).tolist() == y.tolist()
