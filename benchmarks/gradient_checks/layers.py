"""Layers with custom rules, right and with planted faults. Each sits in a model between two right rules.

A layer's builder takes the name of a fault, or None, and gives the layer.
"""

import functools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.test_util import check_grads

import jlinear as jl
from jlinear.gradcheck.report import Report

DTYPES = ["float64", "float32", "bfloat16"]
SCALES = [1e-3, 1.0, 1e3]
ROWS = 6
WIDTH = 16
KEEP = 0.9


@jax.custom_vjp
def project(x, w):
    return x @ w


project.defvjp(lambda x, w: (x @ w, (x, w)), lambda saved, g: (g @ saved[1].T, saved[0].T @ g))


@jax.custom_jvp
def swish(x):
    return x * jax.nn.sigmoid(x)


@swish.defjvp
def _swish_jvp(primals, tangents):
    (x,) = primals
    gate = jax.nn.sigmoid(x)
    return x * gate, tangents[0] * gate * (1 + x * (1 - gate))


def _with_rule(function: Callable, backward: Callable) -> Callable:
    """A `custom_vjp` whose rule gets the inputs again, as one that saves memory does."""
    wrapped = jax.custom_vjp(function)
    forward = functools.wraps(function)(lambda *inputs: (function(*inputs), inputs))
    wrapped.defvjp(forward, lambda inputs, g: backward(*inputs, g))
    return wrapped


def build_layer_norm(fault: str | None) -> Callable:
    def standardise(x):
        x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
        inverse = jax.lax.rsqrt(x.var(-1, keepdims=True) + 1e-6)
        return (x - x.mean(-1, keepdims=True)) * inverse, inverse

    def layer_norm(x, gain):
        return standardise(x)[0].astype(x.dtype) * gain[None]

    def backward(x, gain, g):
        z, inverse = standardise(x)
        dz = (g * gain[None]).astype(z.dtype)
        dx = dz
        if fault != "the mean's term dropped":
            dx -= dz.mean(-1, keepdims=True)
        if fault != "the variance's term dropped":
            dx -= z * (dz * z).mean(-1, keepdims=True)
        dgain = (g * z.astype(g.dtype)).sum(0)
        if fault == "a mean over the batch":
            dgain /= len(x)
        return (dx * inverse).astype(x.dtype), dgain

    rule = _with_rule(layer_norm, backward)
    return lambda x, p: rule(x, p["gain"])


def build_attention(fault: str | None) -> Callable:
    scale = WIDTH**-0.5

    def weights(q, k, mask):
        return jax.nn.softmax(jnp.where(mask, scale * q @ k.T, -1e4))

    def attention(q, k, v, mask):
        return weights(q, k, mask) @ v

    def backward(q, k, v, mask, g):
        p = weights(q, k, mask)
        dv = p.T @ g
        if fault == "the mask forgotten":
            dv = weights(q, k, jnp.ones_like(mask)).T @ g
        dp = g @ v.T
        ds = scale * p * (dp - (dp * p).sum(-1, keepdims=True))
        dq = ds @ k
        dk = ds.T @ q
        if fault == "the scale forgotten":
            dq /= scale
        if fault == "a transpose forgotten":
            dk = ds @ q
        return dq, dk, dv, None

    rule = _with_rule(attention, backward)
    return lambda x, p: rule(x @ p["query"], x @ p["key"], x, jnp.tri(ROWS, dtype=bool))


def build_scan(fault: str | None) -> Callable:
    def cell(h, drive, w):
        return jnp.tanh(h @ w + drive)

    def backward(h, drive, w, g):
        new = cell(h, drive, w)
        dz = g * (1 - new**2)
        dh = w @ dz
        dw = jnp.outer(h, dz)
        if fault == "a transpose forgotten":
            dh = dz @ w
        if fault == "the new state for the old":
            dw = jnp.outer(new, dz)
        if fault == "the cotangent clipped":
            dh = jnp.clip(dh, -0.5, 0.5)
        return dh, dz, dw

    rule = _with_rule(cell, backward)

    def layer(x, p):
        def turn(h, drive):
            h = rule(h, drive, p["square"])
            return h, h

        return jax.lax.scan(turn, jnp.zeros_like(x[0]), x @ p["query"])[1]

    return layer


def build_solve(fault: str | None) -> Callable:
    @jax.custom_jvp
    def solve(a, b):
        dtype = jnp.promote_types(a.dtype, jnp.float32)
        return jnp.linalg.solve(a.astype(dtype), b.astype(dtype)).astype(a.dtype)

    @solve.defjvp
    def _(primals, tangents):
        a, b = primals
        da, db = tangents
        x = solve(a, b)
        if fault == "a sign flipped":
            da = -da
        if fault == "the matrix taken as symmetric":
            da = (da + da.T) / 2
        if fault == "the right side's term dropped":
            db = 0 * db
        dtype = jnp.promote_types(a.dtype, jnp.float32)
        return x, jnp.linalg.solve(a.astype(dtype), (db - da @ x).astype(dtype)).astype(a.dtype)

    return lambda x, p: solve(p["square"] + 2 * jnp.eye(WIDTH, dtype=x.dtype), x.T)


def build_dropout(fault: str | None) -> Callable:
    def mask(x, key):
        return jax.random.uniform(key, x.shape, x.dtype) < KEEP

    def dropout(x, key):
        return jnp.where(mask(x, key), x / KEEP, 0)

    def backward(x, key, g):
        kept = mask(x, key)
        if fault == "another mask drawn":
            kept = mask(x, jax.random.fold_in(key, 1))
        if fault == "the mask forgotten":
            kept = jnp.ones_like(kept)
        if fault == "the rescaling forgotten":
            return jnp.where(kept, g, 0), None
        return jnp.where(kept, g * (1 / KEEP), 0), None

    rule = _with_rule(dropout, backward)
    return lambda x, p: rule(x, jax.random.key(0))


def build_fft(fault: str | None) -> Callable:
    def filtered(x, response):
        return jnp.fft.ifft(jnp.fft.fft(x) * response[None]).real

    def backward(x, response, g):
        back = jnp.fft.ifft(g)
        dx = jnp.fft.fft(back * response[None]).real
        dresponse = (back * jnp.fft.fft(x)).sum(0)
        if fault == "PyTorch's conjugate":
            dresponse = dresponse.conj()
        if fault == "the length not divided out":
            dx *= WIDTH
        if fault == "convolved, not correlated":
            dx = filtered(g, response)
        return dx, dresponse

    rule = _with_rule(filtered, backward)

    def layer(x, p):
        dtype = jnp.promote_types(x.dtype, jnp.float32)
        return rule(x.astype(dtype), jnp.fft.fft(p["gain"].astype(dtype))).astype(x.dtype)

    return layer


class Layer(NamedTuple):
    build: Callable
    rule: str  # the name of the function that has the rule
    parameters: list[str]
    faults: dict[str, str]  # the argument that each one spoils


LAYERS = {
    "layer norm": Layer(
        build_layer_norm,
        "layer_norm",
        ["gain"],
        {"the mean's term dropped": "x", "the variance's term dropped": "x", "a mean over the batch": "gain"},
    ),
    "masked attention": Layer(
        build_attention,
        "attention",
        ["query", "key"],
        {"the mask forgotten": "v", "the scale forgotten": "q", "a transpose forgotten": "k"},
    ),
    "scan": Layer(
        build_scan,
        "cell",
        ["query", "square"],
        {"a transpose forgotten": "h", "the new state for the old": "w", "the cotangent clipped": "h"},
    ),
    "linear solve": Layer(
        build_solve,
        "solve",
        ["square"],
        {"a sign flipped": "a", "the matrix taken as symmetric": "a", "the right side's term dropped": "b"},
    ),
    "dropout": Layer(
        build_dropout,
        "dropout",
        [],
        {"another mask drawn": "x", "the mask forgotten": "x", "the rescaling forgotten": "x"},
    ),
    "FFT": Layer(
        build_fft,
        "filtered",
        ["gain"],
        {
            "PyTorch's conjugate": "response",
            "the length not divided out": "x",
            "convolved, not correlated": "x",
        },
    ),
}


class Case(NamedTuple):
    name: str
    f: Callable
    args: tuple
    culprit: tuple[str, tuple[str]] | None  # the faulty rule's function, and the argument at fault

    @property
    def faulty(self) -> bool:
        return self.culprit is not None

    def is_named_in(self, report: Report) -> bool:
        """Whether the report blames that rule and that argument, and nothing else."""
        return [(cause.name, cause.arguments) for cause in report.causes] == [self.culprit]


def case(name: str, fault: str | None, scale: float, dtype: str, seed: int = 0) -> Case:
    """The layer's input has this scale. Weights that feed a softmax or a tanh undo it."""
    rng = np.random.default_rng([seed, SCALES.index(scale)])
    layer = LAYERS[name]
    apply = layer.build(fault)

    def matrix():
        return rng.normal(size=(WIDTH, WIDTH)) / WIDTH**0.5

    every = {
        "in": matrix(),
        "gain": rng.normal(1, 0.3, WIDTH),
        "query": matrix() / scale,
        "key": matrix() / scale,
        "square": matrix(),
    }
    parameters = {key: jnp.asarray(every[key], dtype) for key in ["in", *layer.parameters]}
    x = jnp.asarray(scale * rng.normal(size=(ROWS, WIDTH)), dtype)

    def model(parameters, x):
        return swish(apply(project(x, parameters["in"]), parameters))

    culprit = None
    if fault is not None:
        culprit = layer.rule, (layer.faults[fault],)
    return Case(f"{name}, {scale:g}, {dtype}, {fault or 'right'}", model, (parameters, x), culprit)


def cases(dtype: str, seed: int = 0) -> Iterator[Case]:
    """At each scale, each layer's right rule and one fault. Over three types, a fault meets every scale."""
    shift = jnp.dtype(dtype).itemsize.bit_length()
    for name, layer in LAYERS.items():
        faults = list(layer.faults)
        for i, scale in enumerate(SCALES):
            yield case(name, None, scale, dtype, seed)
            yield case(name, faults[(i + shift) % len(faults)], scale, dtype, seed)


def with_jlinear(case: Case) -> Report:
    return jl.check_gradient(case.f, *case.args, argnums=(0, 1))


def with_jax(case: Case) -> str:
    try:
        check_grads(lambda *args: case.f(*jax.device_put(args)), case.args, order=1, modes=["rev"])
    except AssertionError:
        return "fail"
    return "pass"
