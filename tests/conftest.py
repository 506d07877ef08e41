import gc
import os
from pathlib import Path

import jax
import pandas as pd
import pytest
from hypothesis import settings

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_num_cpu_devices", 4)

# Tracing makes millions of objects that live on, and notes the stack for each. Neither need cost the tests.
gc.set_threshold(100_000, 50, 100)
jax.config.update("jax_traceback_in_locations_limit", 0)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


# Each compiled kernel takes a few memory maps, and Linux allows a process 65,530.
MOST_MAPS = 40_000


@pytest.fixture(autouse=True, scope="module")
def room_for_compiled_code():
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_text().count("\n") > MOST_MAPS:
        jax.clear_caches()
        gc.collect()


def shared(name):
    """A folder that lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / name
    if not folder.is_dir():
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up(f"../shared/{name} is absent")
    return folder


@pytest.fixture(scope="session")
def reference():
    """The folder of outside answers."""
    return shared("reference")


@pytest.fixture(scope="session")
def releases():
    """A folder for each release, with its names and its pickles."""
    folders = [folder for folder in shared("released").iterdir() if folder.is_dir()]
    assert folders
    return folders


@pytest.fixture(scope="session")
def table(reference):
    """Reads a CSV file of the outside answers."""
    return lambda name: pd.read_csv(reference / name, engine="pyarrow")
