"""Every module here that has a list `WORKLOADS` adds those workloads to the benchmark."""

import importlib
import pkgutil

from jlinear.bench import headline
from jlinear.bench.definitions import Workload


def discover() -> dict[str, tuple[str, Workload]]:
    """Each workload by name, with the module that defines it."""
    modules = [f"{__name__}.{module.name}" for module in pkgutil.iter_modules(__path__)]
    modules.append(headline.__name__)
    return {
        workload.name: (module, workload)
        for module in modules
        for workload in getattr(importlib.import_module(module), "WORKLOADS", [])
    }
