"""The outcome of a gradient check, for a terminal, a notebook or a plot."""

import dataclasses
import html
import math
from typing import Any, NamedTuple

import numpy as np

_SHOWN = 6
_HEADLINES = {
    "pass": "every source agrees with finite differences",
    "fail": "a gradient is wrong",
    "kink": "f is not differentiable here",
    "inconclusive": "rounding noise is too large to tell; rescale f, or check at another point",
}
_HESSIAN_HEADLINES = _HEADLINES | {
    "fail": "the Hessian is wrong",
    "kink": "f has no second derivative here",
    "inconclusive": "rounding noise is too large to judge the Hessian",
}


class Finding(NamedTuple):
    """The slopes along one coordinate or direction."""

    path: str
    verdict: str
    estimate: float  # by finite differences
    error: float
    sources: dict[str, float]
    wrong: tuple[str, ...]
    one_sided: tuple[float, float] | None  # the slopes to the left and right of a kink

    @property
    def severity(self) -> tuple[int, float]:
        values = [*self.sources.values(), *([] if math.isnan(self.estimate) else [self.estimate])]
        gap = (max(values) - min(values)) / (max(map(abs, values)) or 1)
        rank = ["pass", "inconclusive", "kink", "fail"].index(self.verdict)
        return 2 * rank + bool(self.wrong), gap if math.isfinite(gap) else math.inf


@dataclasses.dataclass(frozen=True, repr=False)
class Report:
    """A gradient check. It is true if it passed, or if the gradient is consistent with a kink.

    Attributes:
        verdict: "pass", "fail", "kink" or "inconclusive".
        consistent: At a kink, whether every gradient lies between the one-sided slopes. Otherwise None.
        findings: One for each coordinate or direction, the worst first.
        notes: Which source is wrong, and the likely slip.
        evaluations: How many times f or one of its derivatives was evaluated.
        steps, remainders: Along the worst direction, |f(θ + t v) − f(θ) − t v · g| for each source's g.
        hessian: The report on a hand-derived Hessian, whose findings are its rows times a random vector.
    """

    verdict: str
    consistent: bool | None
    findings: list[Finding]
    notes: list[str]
    evaluations: int
    steps: np.ndarray
    remainders: dict[str, np.ndarray]
    hessian: "Report | None" = None
    _headline: str | None = None

    def with_hessian(self, second: "Report") -> "Report":
        """This report on the gradient, joined by the one on the Hessian."""
        words, order = _HESSIAN_HEADLINES[second.verdict], ["pass", "kink", "inconclusive", "fail"]
        notes = [note.replace("times the gradient", "times the Hessian") for note in second.notes]
        second = dataclasses.replace(second, notes=notes, _headline=words)
        verdict, headline = max(self.verdict, second.verdict, key=order.index), None
        if second.verdict != "pass":
            own = "the gradient is right" if self.verdict == "pass" else _HEADLINES[self.verdict]
            headline = f"{words}; {own}"
        return dataclasses.replace(self, verdict=verdict, hessian=second, _headline=headline)

    def __bool__(self) -> bool:
        sound = self.verdict == "pass" or (self.verdict == "kink" and self.consistent is not False)
        return sound and (self.hessian is None or bool(self.hessian))

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        table = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells]
        text = "\n".join([*self._lines(), "", *(line.rstrip() for line in table)])
        return text if self.hessian is None else f"{text}\n\nHessian {self.hessian}"

    def _repr_html_(self) -> str:
        lines = "<br>".join(map(html.escape, self._lines()))
        rows = "".join(
            f"<tr><td>{'</td><td>'.join(map(html.escape, row))}</td></tr>" for row in self._cells()
        )
        second = "" if self.hessian is None else f"<b>Hessian</b>{self.hessian._repr_html_()}"
        return f"<p>{lines}</p><table>{rows}</table>{second}"

    def plot(self, ax: Any = None) -> Any:
        """The Taylor remainder, which falls as t² for a right gradient and as t for a wrong one."""
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(layout="constrained")[1]
        for (name, remainder), marker in zip(self.remainders.items(), "o+x", strict=False):
            ax.loglog(self.steps, np.where(remainder > 0, remainder, np.nan), f"{marker}-", label=name)
        ax.set(xlabel="step t, relative to θ", ylabel="|f(θ + t v) − f(θ) − t v·g|")
        ax.legend()
        return ax

    def _lines(self) -> list[str]:
        lines = [f"{self.verdict}: {self._headline or _HEADLINES[self.verdict]}.", *self.notes]
        if self.consistent is not None:
            wrong = sorted({name for f in self.findings if f.verdict == "kink" for name in f.wrong})
            lines.append(
                f"The one-sided slopes are not consistent with {' or '.join(wrong)}."
                if wrong
                else "Every gradient is consistent with the one-sided slopes: it lies between them."
            )
        return lines

    def _cells(self) -> list[list[str]]:
        names = list(self.remainders)
        cells = [["", "finite differences", *(name.removeprefix("the ") for name in names), ""]]
        for found in self.findings[:_SHOWN]:
            estimate = "" if math.isnan(found.estimate) else f"{found.estimate:.7g} ± {found.error:.0e}"
            estimate = "left {:.5g}, right {:.5g}".format(*found.one_sided) if found.one_sided else estimate
            claims = [
                f"{found.sources[name]:.7g}" + (" ✗" if name in found.wrong else "")
                if name in found.sources
                else ""
                for name in names
            ]
            cells.append([found.path, estimate, *claims, found.verdict])
        if len(self.findings) > _SHOWN:
            cells.append([f"and {len(self.findings) - _SHOWN} more", *[""] * (len(names) + 2)])
        return cells
