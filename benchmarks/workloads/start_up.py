"""A whole `jlinear smooth` process on a small file, beside the imports that it cannot avoid."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from jlinear.bench.definitions import Contender, Target, Trial, Workload

ROOT = Path(__file__).parents[2]
IMPORTS = "import jax, sklearn.linear_model"


def process(name: str, *arguments: str, note: str = "", **environment: str) -> Contender:
    def prepare(_: None) -> Trial:
        folder = tempfile.TemporaryDirectory()
        Path(folder.name, "docs").symlink_to(ROOT / "docs")
        env = os.environ | {"JAX_COMPILATION_CACHE_DIR": folder.name, "PYTHONPATH": str(ROOT)} | environment
        options = {"env": env, "check": True, "capture_output": True}
        return Trial(
            lambda: subprocess.run([sys.executable, *arguments], cwd=folder.name, **options), lambda _: None
        )

    return Contender(name, prepare, ["pandas", "sklearn"], note=note)


SMOOTH = re.search(r"\.venv/bin/(jlinear smooth .*)", (ROOT / "README.md").read_text("utf-8"))[1].split()
WORKLOADS = [
    Workload(
        "start-up",
        "the README's first command as a whole process",
        1,
        lambda size, dtype: None,
        [
            process("jlinear", "-m", *SMOOTH, note="no cache", JAX_ENABLE_COMPILATION_CACHE="false"),
            process("imports", "-c", IMPORTS, note=IMPORTS),
        ],
        target=Target(["imports"], 1 / 2),
    )
]
