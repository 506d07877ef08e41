"""What happens on a machine with a card, or with the signs of one. A CPU and some files stand in for it."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import jlinear as jl
from jlinear._core import platforms
from jlinear.cli import main
from jlinear.selftest import devices
from jlinear.solvers import online


@pytest.mark.slow
def test_the_perceptron_leaves_the_card_and_its_result_returns(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((50, 3))
    y = (X[:, 0] > X[:, 1]).astype(float)
    expected = jl.fit(jl.perceptron, X, y, key=jax.random.key(0))
    places = []

    def watched(model, rows, *others, run=online._run_epochs):
        places.append((platforms.current().name, rows.X.devices()))
        return run(model, rows, *others)

    monkeypatch.setattr(online, "_run_epochs", watched)
    host, card = jax.devices()[:2]
    X, y, key = jax.device_put((X, y, jax.random.key(0)), card)
    with platforms.assuming(platforms.GPU):
        found = jl.fit(jl.perceptron, X, y, key=key)
    assert places == [("cpu", {host})]
    assert found.theta.devices() == {card}
    assert_array_equal(found.theta, expected.theta)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["selftest", "bench"])
def test_a_plugin_that_does_not_load_is_a_failure_with_its_cause(command, tmp_path):
    (tmp_path / "broken_plugin.py").write_text(
        "def initialize():\n    raise OSError('the driver is too old')\n"
    )
    record = tmp_path / "broken_plugin-1.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: broken-plugin\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[jax_plugins]\nxla_cuda13 = broken_plugin\n")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    environment |= {"XDG_CACHE_HOME": str(tmp_path)}
    environment.pop("JAX_PLATFORMS", None)
    done = subprocess.run(
        [sys.executable, "-m", "jlinear", command],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "JAX did not get a GPU: the driver is too old" in done.stderr


def test_asking_for_a_gpu_fails_without_one(capsys):
    assert main(["selftest", "--device", "gpu", "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert not report["passed"]
    assert "JAX did not get a GPU" in report["problem"]


@pytest.mark.parametrize(
    ("vendor", "kind", "is_card"),
    [("0x10de", "0x030200", True), ("0x10de", "0x040300", False), ("0x8086", "0x030000", False)],
)
def test_a_card_is_found_without_its_driver(vendor, kind, is_card, tmp_path, monkeypatch):
    (slot := tmp_path / "0000:01:00.0").mkdir()
    (slot / "vendor").write_text(f"{vendor}\n")
    (slot / "class").write_text(f"{kind}\n")
    monkeypatch.setattr(devices, "_PCI", tmp_path)
    monkeypatch.setattr(devices, "_DRIVER_FILES", ())
    assert devices.has_nvidia_card() == is_card


def test_the_fused_kernel_is_skipped_on_an_old_card():
    old, new = (SimpleNamespace(platform="gpu", compute_capability=number) for number in ("7.5", "9.0"))
    assert "the card has 7.5" in devices.fused_obstacle(old)
    assert devices.fused_obstacle(new) is None


@pytest.mark.slow
def test_bench_prints_a_table_and_saves_it(tmp_path, capsys):
    line = ["bench", "gpu-least-squares", "--device", "cpu", "--size", "4096", "--output", str(tmp_path)]
    assert main(line) == 0
    table = capsys.readouterr().out
    assert table == (tmp_path / "results.md").read_text("utf-8")
    (row,) = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert (row["size"], row["contender"]) == (4096, "jlinear")
    assert row["error"] < 1e-4
