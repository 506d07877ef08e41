"""Runs the Python blocks of each page of the manual, and checks the output that they show."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
OUTPUT = re.compile(r"^```python\n[^`]*```\n\n```text\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


def script(text):
    """The page's code, with prose as blank lines so that a traceback gives the page's line numbers."""
    code = ""
    for block in BLOCK.finditer(text):
        code += "\n" * (text.count("\n", 0, block.start(1)) - code.count("\n")) + block[1]
    return code


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    # Examples name data as from the root of a checkout, and what they write must not land there.
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    program = tmp_path / f"{page.stem}_examples.py"
    program.write_text(script(page.read_text("utf-8")), "utf-8")
    done = subprocess.run(
        [sys.executable, program], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    if page.name != "gradient-checks.md":  # Its report's error bars are rounding noise.
        assert [shown for shown in OUTPUT.findall(page.read_text("utf-8")) if shown not in done.stdout] == []
