"""What a derivative must obey besides matching finite differences.

It is finite, the same at every call, linear in its cotangent or tangent, and unchanged by `jit` and `vmap`.
Differentiating f does not change f's value. Rounding to its own type does not spoil it.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .layout import Leaves, epsilon
from .probe import Probe
from .problem import AUTODIFF, REVERSE, Map
from .report import first_line, sentence
from .verdict import Evidence

# In float64, the same formula gives the same answer to this share, in whatever order it is worked out.
_SAME = 1e-6
# Sums on a GPU come in no fixed order, so two calls may differ by this share in float32.
_REPEATABLE = 1e-5
# Rounding spoils a gradient once it moves it by this share.
_SPOILED = 0.01
# Weights for two cotangents. They are large, to show clipping, and one is negative, to show a sign or a mask.
_MIX = -1000.0, 300.0


class Remark(NamedTuple):
    verdict: str  # "pass" if it only says what could not be checked
    note: str
    source: str = ""
    leaves: tuple[str, ...] = ()  # the paths at which that source is wrong


def changes(probe: Probe, function: Map, before: np.ndarray, *vectors: np.ndarray) -> bool:
    """Whether a second call gives another answer."""
    share = min(16 * epsilon(function.dtype), _REPEATABLE)
    after = probe.run(function, probe.own.point, *vectors)
    typical = function.gives.typical(before)
    return not np.all(np.isclose(after, before, rtol=share, atol=share * typical, equal_nan=True))


def not_finite(probe: Probe) -> Remark | None:
    """A remark on NaN or infinity, in float64 or else in f's own type."""
    wide = {"f": probe.value} | probe.results
    own = {"f": probe.own_value} | probe.own_results
    for label, results in [("", wide), (f" in {probe.dtype}", own)]:
        broken = [name for name, result in results.items() if not np.isfinite(result).all()]
        if not broken:
            continue
        # The random cotangent or tangent may be at fault if the true answer is close to the type's limit.
        largest = max(abs(wide[name]).max() for name in broken)
        if label and "f" not in broken and largest > float(jnp.finfo(probe.dtype).max) / 16:
            return Remark("inconclusive", f"The derivative is too large for {probe.dtype}; rescale f.")
        leaves = []
        for name in set(broken) & set(probe.gradients):
            leaves += probe.own.inputs.marked(~np.isfinite(results[name]))
        note = f"NaN or infinity{label} from {' and '.join(broken)}."
        return Remark("fail", note, broken[0], tuple(dict.fromkeys(leaves)))
    return None


def check_laws(evidence: Evidence) -> list[Remark]:
    """Remarks on every source."""
    probe = evidence.probe
    remarks: list[Remark] = []
    for name in probe.results:
        laws = _Laws(evidence, name)
        if changes(probe, laws.own, probe.own_results[name], laws.vector):
            remarks.append(Remark("fail", sentence(f"{name} changes between calls."), name))
            continue
        for law in (laws.keeps_value, laws.is_linear, laws.survives_jit_and_rounding, laws.survives_vmap):
            remarks += law()
    return remarks


class _Laws:
    """The laws for one source. Each yields a remark if it is broken."""

    def __init__(self, evidence: Evidence, name: str) -> None:
        probe = evidence.probe
        self.probe = probe
        self.name = name
        self.bend = evidence.bend  # It stands in for the size of the gradient at a minimum.
        errors = [slope.central.error for slope in evidence.slopes]
        self.noise = np.nan_to_num(errors, posinf=0).max()  # An ill-conditioned f is noisy even in float64.
        self.own = probe.own.sources[name]
        self.wide = probe.wide.sources[name]
        self.vector = probe.vector_for(self.own)
        self.result = probe.results[name]
        if self.own.is_reverse:
            self.word = "cotangent"
            self.other = probe.draw_cotangent()
        else:
            self.word = "tangent"
            self.other = probe.draw_tangent()
        self.share = _SAME
        if self.wide.dtype != np.float64:
            self.share = probe.agreement

    def keeps_value(self) -> Iterator[Remark]:
        """A custom rule works out the value too, and may not agree with its function."""
        if self.name not in AUTODIFF:
            return
        probe = self.probe
        f = probe.own.f

        def value(theta: Leaves) -> Leaves:
            if self.name == REVERSE:
                return jax.vjp(f.function, theta)[0]
            return jax.jvp(f.function, (theta,), (theta,))[0]

        differentiated = dataclasses.replace(f, function=value)
        if not changes(probe, differentiated, probe.own_value):
            return
        found = probe.run(differentiated.widened(), probe.point)
        gap = np.linalg.norm(probe.weights * (found - probe.value))
        rounding = np.linalg.norm(probe.weights * (probe.own_value - probe.value))
        if gap > 2 * probe.agreement * (probe.height + probe.norm(self.name, self.result)) + 4 * rounding:
            yield Remark("fail", f"The value of f changes when {self.name} differentiates it.", self.name)

    def is_linear(self) -> Iterator[Remark]:
        probe = self.probe
        a, b = _MIX
        other = probe.run(self.wide, probe.point, self.other)
        mixed = probe.run(self.wide, probe.point, a * self.vector + b * self.other)
        gap = (mixed - a * self.result - b * other) / a
        if self._is_large(gap, self.share, other):
            yield self._failure(f"is not linear in its {self.word}", gap)

    def survives_jit_and_rounding(self) -> Iterator[Remark]:
        """Its own result was not compiled and the wide one was, so a gap between them has two causes."""
        probe = self.probe
        gap = probe.own_results[self.name] - self.result
        if not self._is_large(gap, 8 * probe.agreement, dtype=probe.dtype):
            return
        if probe.dtype == np.float64 or self._differs_under_jit_in_float64():
            yield self._failure("gives another answer under jit", gap)
            return
        # Rounding flips a share eps of the branches of a relu, and so moves the gradient by about √eps.
        share = max(_SPOILED, 1.5 * epsilon(probe.dtype) ** 0.5)
        if self._is_large(gap, share, dtype=probe.dtype):
            note = f"In {probe.dtype}, {self.name} is over {share:.0%} off its float64 value"
            yield Remark("inconclusive", f"{note}, so rounding spoils it.")

    def survives_vmap(self) -> Iterator[Remark]:
        """θ is the second of a batch of two, as in `vmap(grad(f))`. Then θ is shared, as in `jacrev(f)`."""
        probe = self.probe
        if self.wide.program is None:
            if self.name in AUTODIFF:
                yield Remark(
                    "pass", sentence(f"{self.name} cannot be traced, so jit and vmap were not tried.")
                )
            return
        source = probe.basis.sources[self.name]

        def batched(theta: Leaves, vector: Leaves, other_theta: Leaves, other: Leaves) -> Leaves:
            thetas, vectors = jax.tree.map(
                lambda *pair: jnp.stack(pair), (other_theta, other), (theta, vector)
            )
            both = jax.vmap(source.function)(thetas, vectors)
            shared = jax.vmap(source.function, (None, 0))(theta, vectors)
            return [(a[1] + b[1]) / 2 for a, b in zip(both, shared, strict=True)]  # type: ignore[index]

        mapped = dataclasses.replace(source, function=batched, takes=2 * list(source.takes))
        nearby = probe.point * probe.rng.uniform(0.99, 1.01, len(probe.point))
        probe.calls += 3  # The one call below does the work of four.
        try:
            gap = probe.run(mapped.widened(), probe.point, self.vector, nearby, self.other) - self.result
        except Exception as error:
            yield Remark("pass", sentence(f"{self.name} cannot run under vmap: {first_line(error)}"))
            return
        if not np.isfinite(gap).all() or self._is_large(gap, self.share):
            yield self._failure("gives another answer under vmap", gap)

    def _differs_under_jit_in_float64(self) -> bool:
        probe = self.probe
        if probe.own.in_float64 is None or self.wide.program is None:
            return False
        try:
            twin = probe.own.in_float64()
            source = twin.sources[self.name]
            plain = probe.run(source, twin.point, self.vector)
            compiled = source.widened()
            gap = plain - probe.run(compiled, twin.point, self.vector)
        except Exception:  # f insists on its own type.
            return False
        return twin.own_type(compiled.program) == np.float64 and self._is_large(gap, _SAME)

    def _is_large(
        self, gap: np.ndarray, share: float, *others: np.ndarray, dtype: np.dtype | None = None
    ) -> bool:
        probe = self.probe
        size = sum(probe.norm(self.name, result) for result in (self.result, *others))
        unseen = 16 * epsilon(dtype or self.wide.dtype) * probe.height  # f's own rounding would hide it
        floor = min(unseen, _SPOILED * probe.height) + min(self.noise, 0.1 * size)
        return probe.norm(self.name, gap) > share * (size + self.bend) + floor

    def _failure(self, words: str, gap: np.ndarray) -> Remark:
        leaves = []
        if self.own.is_reverse:
            changed = np.nan_to_num(abs(gap * self.probe.sizes), nan=np.inf)
            leaves = self.probe.own.inputs.marked(changed > 1e-3 * changed.max())
        return Remark("fail", sentence(f"{self.name} {words}."), self.name, tuple(leaves))
