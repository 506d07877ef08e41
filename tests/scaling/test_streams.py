import numpy as np
import pytest
from numpy.testing import assert_allclose

import jlinear as jl
from tests.local import textbook
from tests.problems import newton, problem


def chunks(*arrays, cuts=(1, 1, 30)):
    return list(zip(*(np.split(array, cuts) for array in arrays), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("model", [jl.linear, jl.logistic], ids=repr)
def test_chunks_and_mapped_files_give_the_fit_in_memory(model, tmp_path, capsys):
    X, y, w = problem(model.name, rows=140_000)
    expected = newton(model.name, X, y, w)
    assert_allclose(jl.fit(model, chunks(X, y, w), progress=True).theta, expected, rtol=1e-10)
    assert "pass 2" in capsys.readouterr().err
    np.save(tmp_path / "X.npy", X)
    assert_allclose(jl.fit(model, np.load(tmp_path / "X.npy", "r"), y, weights=w).theta, expected, rtol=1e-10)


@pytest.mark.slow
def test_a_long_float32_stream_loses_no_more_than_a_short_one():
    X, y, _ = (array.astype("float32") for array in problem("linear", rows=50_000))
    expected = newton("linear", X.astype(float), y.astype(float))
    for repeats in (1, 200):
        assert_allclose(jl.fit(jl.linear, [(X, y)] * repeats).theta, expected, rtol=3e-7)


@pytest.mark.slow
def test_lwr_from_chunks_and_mapped_files(tmp_path):
    X, y, queries = textbook.sample(540_000, 1, 8)  # too many rows to be read in one piece
    X, queries, weights = X[:, 0] + 1e6, np.append(queries, 2.5) + 1e6, 1 + y**2
    expected = textbook.values(X, y, queries, tau=0.1, weights=weights)
    assert_allclose(jl.lwr(chunks(X, y, weights), None, queries, tau=0.1).value, expected, atol=1e-9)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", "r")
    assert_allclose(jl.lwr(mapped, y, queries, tau=0.1, weights=weights).value, expected, atol=1e-9)
    with pytest.raises(ValueError, match="takes a fixed tau"):
        jl.lwr(chunks(X, y), None, queries, span=0.5)


def test_an_iterator_is_refused_before_it_is_read():
    source = iter(chunks(*problem("linear")))
    with pytest.raises(ValueError, match="can be read only once"):
        jl.fit(jl.linear, source)
    assert len(list(source)) == 4


@pytest.mark.parametrize(
    ("spoil", "message"),
    [(lambda X: X[:, :3], "in chunk 3: X has shape"), (lambda X: X * np.nan, "in chunk 3: X holds NaN")],
)
def test_a_bad_chunk_is_named(spoil, message):
    source = chunks(*problem("linear")[:2])
    source[3] = spoil(source[3][0]), source[3][1]
    with pytest.raises(ValueError, match=message):
        jl.fit(jl.linear, source)


def test_a_source_that_changes_is_refused():
    class Draining:
        left = iter(chunks(*problem("linear")[:2]))

        def __iter__(self):
            return self.left

    with pytest.raises(ValueError, match="60 rows on its first pass and 0 on pass 2"):
        jl.fit(jl.linear, Draining())
