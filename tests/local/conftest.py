import pytest

from jlinear.local import smoother


@pytest.fixture
def fast_methods(monkeypatch):
    """Let small problems take the fast methods. Gives the share of queries that each call vouched for."""
    shares = []

    def watch(method):
        def watched(*args):
            solution = method(*args)
            shares.append((solution.status != smoother.DOUBTFUL).mean())
            return solution

        return watched

    monkeypatch.setattr(smoother, "MANY_PAIRS", 0)
    for name in ("fit_grid", "fit_tree"):
        monkeypatch.setattr(smoother, name, watch(getattr(smoother, name)))
    return shares
