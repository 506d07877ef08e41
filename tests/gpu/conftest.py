import jax
import pytest

from jlinear._core import platforms


@pytest.fixture
def as_on_a_gpu():
    """A GPU's sizes and code paths, on whatever device there is."""
    with platforms.assuming(platforms.GPU._replace(emulated=jax.default_backend() == "cpu")):
        yield
