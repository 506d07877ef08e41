"""Choose the directions, and gather the slopes along them from finite differences and from every source."""

import functools
from typing import NamedTuple

import numpy as np

from . import differences, programs
from .locate import locate
from .probe import Probe
from .report import Finding
from .verdict import Evidence, judge_each, worst_coordinates

# Up to this many coordinates are checked one by one. More are checked along a few random directions.
MOST_COORDINATES = 64
_DIRECTIONS = 4
_RUNGS = 64
# At two evaluations a rung, this leaves 56 of the promised 200 for the sources and the laws.
_RUNGS_ALONG_DIRECTIONS = 18
_FIRST_STEP_ALONG_DIRECTIONS = 3e-11
# Even a coarse type must start this low, to have four rungs within θ's own size.
_HIGHEST_FIRST_STEP = 4e-3


class Comparison(NamedTuple):
    evidence: Evidence  # along every coordinate, or along the random directions
    findings: list[Finding]
    focus: Evidence  # the same, but only within the first faulty leaf if θ is large
    leaves: list[str]  # the paths of the leaves where a source is wrong


def compare(probe: Probe) -> Comparison:
    layout = probe.own.inputs
    if layout.size <= MOST_COORDINATES:
        evidence = _gather(probe, np.diag(probe.sizes), list(range(layout.size)))
        findings = judge_each(evidence)
        return Comparison(evidence, findings, evidence, layout.marked(_are_wrong(findings)))

    directions = probe.sizes * probe.rng.standard_normal((_DIRECTIONS, layout.size))
    if probe.gradients and probe.wide.f.dtype == np.float64:
        directions[_DIRECTIONS // 2 :] *= _balancing_factors(probe)
    evidence = _gather(probe, directions)
    findings = judge_each(evidence)
    if any(finding.verdict == "kink" for finding in findings):
        return Comparison(evidence, findings, evidence, [])
    entries = worst_coordinates(evidence, findings)
    if entries:
        leaves = dict.fromkeys(layout.paths[layout.leaf_of(j)] for j in entries)
        return Comparison(evidence, [*entries.values(), *findings], evidence, list(leaves))
    failed = [i for i, finding in enumerate(findings) if finding.verdict == "fail"]
    finite = all(np.isfinite(claims).all() for claims in evidence.claims.values())
    if not failed or not finite:
        return Comparison(evidence, findings, evidence, [])

    worst = max(failed, key=lambda i: findings[i].severity)
    places = locate(functools.partial(_finding_within, probe, directions[worst]), layout)
    leaves_found = [place.path for place in places if place.path in layout.paths]
    focus = evidence
    if leaves_found and len(layout.paths) > 1:
        inside = np.repeat([path == leaves_found[0] for path in layout.paths], np.diff(layout.edges))
        focus = _gather(probe, directions * inside)
    return Comparison(evidence, places + findings, focus, leaves_found)


def _are_wrong(findings: list[Finding]) -> np.ndarray:
    return np.array([bool(finding.wrong) for finding in findings])


def _gather(probe: Probe, directions: np.ndarray, coordinates: list[int] | None = None) -> Evidence:
    """The evidence along these directions. Give `coordinates` if each moves just one."""
    program = probe.wide.f.program
    jumps = program is not None and probe.wide.f.dtype == np.float64 and programs.has_jumps(program)
    slopes = [_slope_along(probe, direction, coordinates is not None, jumps) for direction in directions]
    claims = {name: probe.slopes(name, directions) for name in probe.results}
    blurs = np.linalg.norm(directions * probe.noise(), axis=1)
    return Evidence(probe, directions, coordinates, slopes, claims, blurs, jumps)


def _slope_along(probe: Probe, direction: np.ndarray, is_coordinate: bool, jumps: bool) -> differences.Slope:
    point = probe.point
    layout = probe.wide.inputs
    j = np.argmax(abs(direction))
    is_coordinate = is_coordinate and bool(np.isfinite(point[j]))  # No step moves a mask's -inf.
    if not is_coordinate:
        first = max(1024 * probe.eps, _FIRST_STEP_ALONG_DIRECTIONS)
        rungs = _RUNGS_ALONG_DIRECTIONS
    elif point[j] != 0:
        first = 64 * probe.eps * max(abs(point[j]) / probe.sizes[j], 1e-6)
        rungs = _RUNGS
    else:  # At zero nothing shows the unit, so the ladder starts lower.
        first = 1e-6 * probe.eps
        rungs = _RUNGS

    def along(step: float) -> tuple[float, float]:
        moved = point + step * direction
        if is_coordinate:
            if probe.is_rounded:
                moved = layout.rounded(moved)
            step = float((moved[j] - point[j]) / direction[j]) or step
        return step, probe(moved)

    first = min(first, _HIGHEST_FIRST_STEP)
    slope = differences.measure(along, probe.centre, probe.eps, first, rungs, jumps)
    if probe.is_rounded and probe.eps < 1e-10 and slope.central.step > 0:
        # Rounding θ moves its gradient by a share of the bend over all of θ, even at a minimum.
        return slope._replace(bend=4 * slope.bend / min(slope.central.step, 1))
    return slope


def _finding_within(probe: Probe, whole: np.ndarray, first: int, stop: int) -> Finding:
    """The finding along part of a direction. Along one coordinate it shows that entry of the gradient."""
    direction = np.zeros((1, len(whole)))
    if stop - first == 1:
        direction[0, first] = probe.sizes[first]
        return judge_each(_gather(probe, direction, [first]))[0]
    direction[0, first:stop] = whole[first:stop]
    return judge_each(_gather(probe, direction))[0]


def _balancing_factors(probe: Probe) -> np.ndarray:
    """Factors that shrink the steep leaves, so that they cannot drown a fault in a gentle one."""
    layout = probe.own.inputs
    gradient = next(iter(probe.gradients.values()))
    counts = np.diff(layout.edges)
    slopes = layout.typical(probe.sizes * gradient) * np.repeat(counts, counts) ** 0.5
    if not slopes.any():
        return np.ones(layout.size)
    slopes = np.maximum(slopes, 1e-3 * slopes.max())
    return slopes.min() / slopes
