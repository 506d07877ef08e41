"""From slopes to a verdict."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from .differences import Slope
from .report import Finding, Report
from .slips import likely_slip
from .sources import REVERSE, Function

# A slope is known well enough to pass a gradient once its error is this share of it.
_RESOLVED = {8: 1e-3, 4: 2e-2}
# Two right formulas may differ by this share, through rounding alone.
_AGREE = {8: 1e-6, 4: 2e-3}


class Evidence(NamedTuple):
    function: Function
    sizes: np.ndarray  # each coordinate's unit
    by_coordinate: bool  # or else along random directions
    slopes: list[Slope]
    claims: dict[str, np.ndarray]  # each source's slope in each direction
    gradients: dict[str, np.ndarray]
    narrow: dict[str, np.ndarray]  # f and the gradients in the user's own type, if that is narrower
    lengths: set[int]  # of the other arguments, any of which may be a number of rows

    @property
    def width(self) -> int:
        """The bytes in the coarsest float that takes part."""
        return 4 if self.function.eps > 1e-10 or self.function.coarse else 8


def judge_each(evidence: Evidence, units: Iterable[float]) -> list[Finding]:
    """A finding for each direction, with its slopes divided by the direction's unit."""
    steepest = float(np.max(np.nan_to_num([abs(slope.central.value) for slope in evidence.slopes])))
    findings = []
    for i, (slope, unit) in enumerate(zip(evidence.slopes, map(float, units), strict=True)):
        claims = {name: float(values[i]) for name, values in evidence.claims.items()}
        verdict, wrong = _judge_direction(slope, claims, steepest, evidence.width)
        name = evidence.function.layout.name(i) if evidence.by_coordinate else f"direction {i}"
        sides = (slope.left.value / unit, slope.right.value / unit) if slope.kinked else None
        claims = {source: value / unit for source, value in claims.items()}
        estimate = slope.central.value / unit, slope.central.error / unit
        findings.append(Finding(name, verdict, *estimate, claims, wrong, sides))
    return findings


def judge(evidence: Evidence) -> Report:
    function, slopes, width = evidence.function, evidence.slopes, evidence.width
    findings = judge_each(evidence, evidence.sizes if evidence.by_coordinate else np.ones(len(slopes)))
    verdicts, notes = {finding.verdict for finding in findings}, []
    values = {"f": np.array(function.centre)} | evidence.gradients | evidence.claims
    for label, group in [("", values), (" in float32", evidence.narrow)]:
        if broken := [name for name, value in group.items() if not np.isfinite(value).all()]:
            verdicts.add("fail")
            notes.append(f"NaN or infinity{label} from {' and '.join(broken)}.")
            break
    else:
        blamed = {name for finding in findings if finding.verdict == "fail" for name in finding.wrong}
        if not evidence.by_coordinate and "kink" not in verdicts:
            extra = _worst_coordinates(evidence, blamed, width)
            findings, verdicts = extra + findings, verdicts | {finding.verdict for finding in extra}
            blamed |= {name for finding in extra for name in finding.wrong}
        notes += [_explain(evidence, findings, name) for name in evidence.claims if name in blamed]
        if blurred := _lost_in_float32(evidence):
            verdicts.add("inconclusive")
            notes.append(f"In float32, {blurred} is over 1% off its float64 value, so rounding spoils it.")

    verdict = next(v for v in ("fail", "kink", "inconclusive", "pass") if v in verdicts or v == "pass")
    kinks = [finding for finding in findings if finding.verdict == "kink"]
    consistent = not any(finding.wrong for finding in kinks) if kinks else None
    worst = max(range(len(slopes)), key=lambda i: findings[len(findings) - len(slopes) + i].severity)
    remainders = {
        name: abs(slopes[worst].rises - slopes[worst].steps * values[worst])
        for name, values in evidence.claims.items()
    }
    findings.sort(key=lambda finding: finding.severity, reverse=True)
    return Report(verdict, consistent, findings, notes, function.calls + 1, slopes[worst].steps, remainders)


def _judge_direction(
    slope: Slope, claims: dict[str, float], steepest: float, width: int
) -> tuple[str, tuple[str, ...]]:
    """The verdict on one direction, and the sources that are wrong there."""

    def rounding(*values: float) -> float:
        return _AGREE[width] * (max(map(abs, values)) + 1e-3 * slope.bend)

    def off(value: float, estimate: tuple[float, ...]) -> bool:
        return not abs(value - estimate[0]) <= 4 * estimate[1] + rounding(value, estimate[0])

    if slope.kinked:
        low, high = sorted([slope.left, slope.right])
        outside = (
            n for n, v in claims.items() if not low.value <= v <= high.value and off(v, low) and off(v, high)
        )
        return "kink", tuple(outside)

    central, values = slope.central, list(claims.values())
    known = math.isfinite(central.error)
    suspects = tuple(name for name, value in claims.items() if known and off(value, central))
    if max(values) - min(values) > rounding(*values) + 1e-6 * _AGREE[width] * steepest:
        # Finite differences may be too rough to say which source is wrong, but one of them is.
        return "fail", suspects or tuple(claims)
    if suspects:
        # Part of f may be too coarsely rounded for short steps to see, and then only long ones are right.
        gap = abs(values[0] - central.value)
        longer = [r for r in slope.rungs if central.step < r.step <= 1 and r.error < gap / 100]
        if not off(values[0], slope.near) or any(not off(values[0], rung) for rung in longer):
            return "inconclusive", ()
        return "fail", suspects
    resolved = central.error <= _RESOLVED[width] * max(abs(central.value), slope.bend, 1e-6 * steepest)
    return ("pass" if resolved or (slope.flat and not any(values)) else "inconclusive"), ()


def _worst_coordinates(evidence: Evidence, blamed: set[str], width: int) -> list[Finding]:
    """Random directions cannot place a fault, but two whole gradients that differ can."""
    if len(evidence.gradients) < 2:
        return []
    a, b = (gradient * evidence.sizes for gradient in evidence.gradients.values())
    bend = max(slope.bend for slope in evidence.slopes) / len(a)
    blur = _AGREE[width] * (np.maximum(abs(a), abs(b)) + 1e-3 * (np.mean(abs(a)) + bend))
    gaps = np.where(abs(a - b) > blur, abs(a - b), 0)
    wrong = tuple(name for name in evidence.gradients if name in blamed) or tuple(evidence.gradients)
    findings = []
    for j in np.argsort(-gaps)[: min(5, np.count_nonzero(gaps))].tolist():
        claims = {name: float(gradient[j]) for name, gradient in evidence.gradients.items()}
        findings.append(
            Finding(evidence.function.layout.name(j), "fail", math.nan, math.inf, claims, wrong, None)
        )
    return findings


def _lost_in_float32(evidence: Evidence) -> str | None:
    bend = max(slope.bend for slope in evidence.slopes)
    for name, gradient in evidence.gradients.items():
        lost = abs(evidence.narrow.get(name, gradient) - gradient) * evidence.sizes
        if lost.max() > 0.01 * (np.max(abs(gradient) * evidence.sizes) + bend) + 1e-30:
            return name
    return None


def _explain(evidence: Evidence, findings: list[Finding], name: str) -> str:
    sound = [other for other in evidence.gradients if not any(other in f.wrong for f in findings)]
    theta = evidence.function.point if evidence.by_coordinate or sound else None
    if sound and name in evidence.gradients:
        claimed, true = evidence.gradients[name], evidence.gradients[sound[0]]
        error = 1e-6 * abs(true)
    else:
        units = evidence.sizes if evidence.by_coordinate else 1.0
        claimed, theta = evidence.claims[name] / units, theta if evidence.by_coordinate else None
        true, error = (np.array([slope.central[k] for slope in evidence.slopes]) / units for k in (0, 1))
    slip = likely_slip(claimed, true, 4 * error, theta, evidence.lengths)
    cause = " Look for a custom derivative rule or a stop_gradient." if name == REVERSE else ""
    return f"{name[0].upper()}{name[1:]} disagrees. {slip}{cause}"
