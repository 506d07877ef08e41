"""The harness, driven with the small workloads of this file. No test depends on how fast anything is."""

import json
import os
import time

import numpy as np
import pytest

from benchmarks import __main__ as command
from benchmarks.peers import binned
from benchmarks.workloads import compiling, discover, traced
from jlinear.bench import local_problem, measure, report, run, textbook
from jlinear.bench.definitions import Contender, Target, Trial, Workload, relative_error

MACHINE = {"device": "cpu", "name": "toy", "cores": 1, "python": "3", "jax": "0"}
MACHINE |= {"jlinear": "0", "platform": "cpu"}
MACHINE |= {"flops_per_s": 1e9, "bytes_per_s": 1e9}


def toy(name, *contenders):
    make = lambda size, dtype: np.arange(size, dtype=dtype)  # noqa: E731
    target = Target(["part"], ratio=1e-9, error=1e-12)
    return Workload(name, "doubling", 100, make, contenders, lambda x: 2 * x[:10], target=target, flops=len)


RIGHT = Contender("right", lambda x: Trial(lambda: x + x))
PART = Contender("part", lambda x: Trial(lambda: 2.2 * x[:10], scale=len(x) / 10))
ABSENT = Contender("absent", RIGHT.prepare, needs=["a_module_that_nobody_has"])
BROKEN = Contender("broken", lambda x: Trial(lambda: 1 / 0))
WORKLOADS = [toy("toy", RIGHT, PART, ABSENT, BROKEN), toy("wrong", PART), toy("crash", BROKEN)]


@pytest.fixture
def bench(monkeypatch, tmp_path):
    """The command, with its measurements made in this process."""

    def here(function, *args, **_):
        try:
            return function(*args)
        except ZeroDivisionError as error:
            raise measure.Failed(str(error)) from None

    monkeypatch.setattr(run, "in_fresh_process", here)
    monkeypatch.setattr(command, "in_fresh_process", lambda *_, **__: MACHINE)
    monkeypatch.setattr(command, "discover", lambda: {w.name: (__name__, w) for w in WORKLOADS})

    def call(*arguments):
        code = command.main([*arguments, "--output", str(tmp_path)])
        return code, json.loads((tmp_path / "results.json").read_text())

    return call


def test_rows_hold_ratios_errors_and_labels(bench, capsys):
    code, results = bench("toy")
    right, part, absent, broken = results["rows"]
    assert code == 0
    assert (right["error"], right["ratio"]) == (0, 1)
    assert right["ceiling_share"] == pytest.approx(100 / 1e9 / right["warm_s"])
    assert part["error"] == pytest.approx(0.1)
    assert part["ratio"] == pytest.approx(part["warm_s"] / right["warm_s"])
    assert "a_module_that_nobody_has" in absent["skipped"]
    assert "division by zero" in broken["failed"]
    assert [(t["what"], t["met"]) for t in results["targets"]] == [("ratio to part", True), ("error", True)]
    assert "extrapolated 10×" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["wrong", "crash"])
def test_a_wrong_or_failed_first_contender_fails_the_run(bench, name):
    assert bench(name)[0] == 1


def test_sizes_give_a_plot_and_only_picks_contenders(bench, tmp_path):
    _, results = bench("toy", "--sizes", "20", "200", "--only", "PART")
    assert [(row["size"], row["extrapolated_by"]) for row in results["rows"]] == [(20, 2), (200, 20)]
    assert not any("ratio" in row for row in results["rows"])
    assert (tmp_path / "scaling.png").read_bytes().startswith(b"\x89PNG")


def test_a_deadline_is_reported_and_not_overrun(bench):
    _, results = bench("toy", "--minutes", "0", "--only", "right")
    assert results["rows"][0]["skipped"] == "skipped: out of time"


def test_times_are_scaled_and_slow_peers_run_once(monkeypatch):
    calls = []

    def timed(call, clock):
        calls.append(call)
        return (7.0 if len(calls) == 1 else 3.0), call()

    monkeypatch.setattr(measure, "timed", timed)
    job = measure.Job(__name__, "toy", 100, "float64")
    figures, _ = measure.run_contender(job, "part", 3)
    assert (figures["first_s"], figures["warm_s"], len(calls)) == (34, 30, 4)

    calls.clear()
    monkeypatch.setitem(
        globals(), "WORKLOADS", [toy("toy", Contender("slow", RIGHT.prepare, compiles=False))]
    )
    figures, _ = measure.run_contender(job, "slow", 3)
    assert (figures["warm_s"], len(calls)) == (7, 1)


def test_a_trial_may_bring_its_own_clock_and_be_held_to_a_time(monkeypatch):
    ticks = iter([100.0, 120.0])
    own = Contender("own", lambda x: Trial(lambda: x, clock=ticks.__next__), compiles=False)
    monkeypatch.setitem(globals(), "WORKLOADS", [toy("toy", own)])
    row = measure.run_contender(measure.Job(__name__, "toy", 100, "float64"), "own", 3)[0]
    row |= {"workload": "toy", "contender": "own"}
    verdicts = [report.judge(Target(seconds=most), row, [row])[0] for most in (15, 25)]
    assert [(t["measured"], t["met"]) for t in verdicts] == [(20, False), (20, True)]


def test_a_first_call_may_be_held_to_a_rivals():
    ours = {"workload": "toy", "contender": "own", "first_s": 3.0, "warm_s": 1.0, "host_mb": None}
    rival = ours | {"contender": "plain", "first_s": 0.5}
    verdicts = [report.judge(Target(["plain"], first_call=most), ours, [ours, rival])[0] for most in (5, 7)]
    assert [(t["measured"], t["met"]) for t in verdicts] == [(6, False), (6, True)]


def test_a_modules_name_stands_for_its_workloads(capsys):
    command.main(["--list", "mapped", "dense"])
    listed = [line.split()[0] for line in capsys.readouterr().out.splitlines()[::2]]
    assert listed == ["mapped-queries", "mapped-responses", "dense"]


def test_an_alarm_from_constant_folding_fails_a_compilation():
    with compiling.no_folding_alarm():
        os.write(2, b"Some other remark")
    with pytest.raises(RuntimeError, match="alarm"), compiling.no_folding_alarm():
        os.write(2, b"Constant folding an instruction is taking > 1s")


def test_nan_misses_the_error_target():
    row = {"workload": "toy", "contender": "right", "error": np.nan, "host_mb": None}
    assert [t["met"] for t in report.judge(Target(error=1.0), row, [row])] == [False]


def test_peak_memory_sees_an_array_that_is_already_freed():
    peak = measure.watch_memory()
    if peak() is None:
        pytest.skip("this system cannot reset the peak of resident memory")
    np.ones(12_500_000)
    assert 90 < peak() < 130


@pytest.mark.slow
def test_a_fresh_process_answers_or_is_stopped():
    assert measure.in_fresh_process(os.getpid, device="cpu") != os.getpid()
    with pytest.raises(measure.Failed, match="out of time"):
        measure.in_fresh_process(time.sleep, 60, device="cpu", seconds=0.1)


@pytest.mark.parametrize("peer", [textbook.NUMPY_LOOP, textbook.PLAIN_VMAP], ids=lambda peer: peer.name)
def test_textbook_peers_agree_with_the_reference(peer):
    problem = local_problem.uniform(200, 16, 2, 0.5, np.dtype(float))
    np.testing.assert_allclose(peer.prepare(problem).call(), local_problem.reference(problem), atol=1e-11)


@pytest.mark.parametrize(("predictors", "bound"), [(1, 1e-3), (2, 5e-3), (3, 1e-2)])
def test_the_binned_peer_is_near_the_reference(predictors, bound):
    problem = traced.maker(local_problem.uniform, predictors)(20_000, np.dtype(float))
    assert relative_error(binned.prepare(problem).call(), local_problem.reference(problem)) < bound


@pytest.mark.slow
@pytest.mark.parametrize("name", ["jit-2-clustered", "jit-1-gradient", "jit-extremes", "jit-span"])
def test_the_traced_workloads_agree_with_their_references(name):
    workload = discover()[name][1]
    problem = workload.make(250, np.dtype(float))
    trial = workload.contenders[0].prepare(problem)
    assert workload.error(trial.answer(trial.call()), workload.reference(problem)) <= workload.target.error


@pytest.mark.slow
@pytest.mark.parametrize("name", ["sparse-ridge", "sparse-lasso", "absorbed"])
def test_the_wide_workloads_meet_their_references(name):
    workload = discover()[name][1]
    problem = workload.make(1000, np.dtype(float))
    trial = workload.contenders[0].prepare(problem)
    assert workload.error(trial.answer(trial.call()), workload.reference(problem)) <= workload.target.error


def test_targets_name_contenders_of_their_own_workload():
    for _, workload in discover().values():
        assert set(workload.target.against) <= {contender.name for contender in workload.contenders[1:]}
