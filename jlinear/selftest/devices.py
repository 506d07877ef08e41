"""Whether JAX has the GPU that this machine offers, and what that card can run."""

import logging
import logging.handlers
import re
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import jax

_NVIDIA = "0x10de"  # its vendor number on the PCI bus
_DISPLAY_CLASS = "0x03"
_PCI = Path("/sys/bus/pci/devices")
# What a driver makes: on Linux, and under Windows's subsystem for it.
_DRIVER_FILES = Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so.1")
# The compute capabilities that Pallas's two compilers need.
_LEAST_FOR_TRITON = 8.0
_LEAST_FOR_MOSAIC = 9.0


def missing_gpu(asked: str | None) -> str | None:
    """Why JAX is not on a GPU, if one was asked for or there are signs of one. Call it before using JAX."""
    logged = logging.handlers.BufferingHandler(capacity=1000)
    logged.setLevel(logging.WARNING)
    logger = logging.getLogger("jax")
    logger.addHandler(logged)  # JAX only logs why a plugin did not load.
    try:
        if jax.default_backend() == "gpu":
            return None
    except (RuntimeError, AssertionError) as error:  # The second is JAX's, when no named platform starts.
        return f"JAX could not start: {str(error) or 'no device of JAX_PLATFORMS was found'}"
    finally:
        logger.removeHandler(logged)

    has_card = has_nvidia_card()
    plugins = cuda_plugins()
    chosen = jax.config.values["jax_platforms"]  # by the user, who then means it
    is_expected = not chosen and (has_card or plugins)
    if asked != "gpu" and not is_expected:
        return None
    causes = [_cause(record) for record in logged.buffer if record.exc_info]
    if chosen:
        causes.append(f"JAX_PLATFORMS is {chosen}")
    elif not plugins:
        causes.append('no CUDA plugin is installed; install "jlinear[cuda]" or "jlinear[cuda12]"')
    elif not has_card:
        causes.append(f"{plugins[0]} is installed, but no NVIDIA card or driver was found")
    else:
        causes.append(f"{plugins[0]} did not start; check with nvidia-smi that the driver suits it")
    return f"JAX did not get a GPU: {'; '.join(causes)}. To run on the CPU, pass --device cpu"


def _cause(record: logging.LogRecord) -> str:
    assert isinstance(record.exc_info, tuple)
    return " ".join(str(record.exc_info[1]).split()).rstrip(".")


def has_nvidia_card() -> bool:
    """Whether there is a driver's file, or a card on the bus that may lack its driver."""
    if any(file.exists() for file in _DRIVER_FILES):
        return True
    for vendor in _PCI.glob("*/vendor"):
        is_nvidia = vendor.read_text().strip() == _NVIDIA
        if is_nvidia and vendor.with_name("class").read_text().startswith(_DISPLAY_CLASS):
            return True
    return False


def cuda_plugins() -> list[str]:
    """The names of JAX's CUDA plugins that are installed."""
    names = (entry.name for entry in metadata.entry_points(group="jax_plugins"))
    return sorted(name for name in names if re.fullmatch(r"xla_cuda\d+", name))


def fused_obstacle(device: jax.Device) -> str | None:
    """Why this device cannot run the fused kernel, if it cannot."""
    if device.platform != "gpu":
        return "it needs a GPU"
    least = _LEAST_FOR_MOSAIC
    if find_spec("jax.experimental.pallas.triton"):
        least = _LEAST_FOR_TRITON
    try:
        capability = float(device.compute_capability)
    except (AttributeError, ValueError):
        return "it needs an NVIDIA card"
    if capability < least:
        return f"it needs compute capability {least} with this JAX, and the card has {capability}"
    return None
