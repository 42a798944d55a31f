"""The expanded float32 functions against NumPy and SciPy in float64."""

import functools

import jax
import numpy as np
import pytest
import scipy.special
from jax import lax

from jaxrl.fuse import cpu, elementary, fuse, simplify
from jaxrl.fuse.simplify import LIBM, Builder
from tests.fuse.oracle import plan

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FLOAT = np.finfo(np.float32)
ORACLES = LIBM | {"erf": scipy.special.erf}
BINARY = ("atan2", "pow")
ULPS = dict.fromkeys(LIBM, 0.51) | {"exp": 1.3, "sin": 2, "cos": 2, "tan": 2}

EDGES = [0, FLOAT.tiny, 1e-5, 0.5, 1, 2, 2.5, 3, 4, 88.72283, 88.72284, 89.41598, 89.416, 104, 126,
         128, 2**23 + 1, 2**24, 3e9, FLOAT.max, np.inf, np.nan]  # fmt: skip
NEAR_QUARTER_TURNS = [252.89821, 30646.236, 21999384576, 7.729179e28]
SPECIAL = np.outer(np.float32([1, -1]), np.float32(EDGES + NEAR_QUARTER_TURNS)).ravel()


def numbers(rng, size):
    """Random bits, then ranges of every scale, and the neighbours of 1 and multiples of pi / 2."""
    bits = rng.integers(2**32, size=size, dtype=np.uint32).view(np.float32)
    ranges = [rng.uniform(-limit, limit, size) for limit in (3e-5, 1, 5, 130)]
    offsets = rng.normal(size=size) * 10 ** rng.uniform(-8, 0, size)
    return np.float32([bits, *ranges, 1 + offsets, offsets - 1, np.arange(size) * np.pi / 2])


def arguments(op, size=10_000, seed=0):
    rng = np.random.default_rng(seed)
    x = numbers(rng, size).ravel()
    if op not in BINARY:
        return [np.concatenate([x, SPECIAL])]
    in_range = np.float32(rng.uniform(-104, 90, x.size) / np.log(np.abs(x)))
    pairs = [(x, rng.permutation(x)), (x, in_range), (x, np.rint(in_range))]
    return list(np.hstack([*pairs, np.reshape(np.meshgrid(SPECIAL, SPECIAL), (2, -1))]))


def flush(x):
    return np.where(np.abs(x) < FLOAT.tiny, np.copysign(0, x), x)


def worst_error(op, got, args, *, flushed):
    """In units of the last place. NaN and infinity must be where the oracle has them."""
    wanted = ORACLES[op](*(arg.astype(float) for arg in args))
    rounded = wanted.astype(np.float32)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite], strict=True)
    ulp = 2.0 ** (np.frexp(np.maximum(np.abs(wanted), FLOAT.tiny))[1] - 24)
    underflows = flushed & (got == 0) & (np.abs(wanted) < FLOAT.tiny)
    return np.max(np.abs(got - wanted) / ulp, where=finite & ~underflows, initial=0)


def in_numpy(op, *args):
    """Runs the expansion with no fused multiply-adds and no flushing. A scalar is a constant."""

    @functools.cache
    def run(node):
        assert node.op not in LIBM
        xs = [run(arg) for arg in node.args]
        if node.op == "convert":
            return xs[0].astype(node.dtype)
        if node.op == "bitcast":
            return xs[0].view(node.dtype)
        if node.op == "select":
            return np.where(*xs)
        return simplify._FOLD[node.op](*xs) if xs else node.value

    g = Builder()
    nodes = [g.source("input" if x.ndim else "const", x.dtype, x, g.root) for x in args]
    return run(elementary.expand(g, op, *nodes))


@pytest.mark.parametrize("op", LIBM)
def test_accuracy_in_a_kernel(op):
    args = [flush(arg) for arg in arguments(op)]
    got = np.asarray(jax.vmap(fuse(getattr(lax, op)))(*args))
    assert worst_error(op, got, args, flushed=True) <= ULPS[op]


@pytest.mark.parametrize("op", LIBM)
def test_accuracy_without_contraction_or_flushing(op):
    args = arguments(op)
    assert worst_error(op, in_numpy(op, *args), args, flushed=False) <= ULPS[op]


@pytest.mark.parametrize("op", BINARY)
def test_one_constant_argument(op):
    for constant in SPECIAL:
        for args in ((constant, SPECIAL), (SPECIAL, constant)):
            got = np.broadcast_to(in_numpy(op, *args), SPECIAL.shape)
            arrays = np.array(np.broadcast_arrays(*args))  # NumPy takes a scalar 0.5 for sqrt
            assert worst_error(op, got, arrays, flushed=False) <= ULPS[op], constant


@pytest.mark.parametrize("op", [*LIBM, "logistic"])
def test_only_float64_calls_the_c_library(op):
    def calls_library(dtype):
        ir = cpu.ir(plan(getattr(lax, op), *[dtype(1)] * (1 + (op in BINARY))), 4)
        return any(f"@{name}(" in ir or f"@{name}f(" in ir for name in LIBM)

    assert not calls_library(np.float32)
    with jax.enable_x64():
        assert calls_library(np.float64)


def test_constants_and_small_powers_are_not_expanded():
    def lower(function):
        return cpu.ir(plan(function, np.float32(1)), 4)

    assert lower(lambda x: lax.pow(x, 2.0) + lax.exp(0.0)) == lower(lambda x: x * x + 1)


def test_erf_inv_up_to_the_last_float_below_one():
    near_one = 1 - np.geomspace(2**-24, 1, 2000)
    x = np.concatenate([near_one, -np.geomspace(1e-30, 1, 2000), [0, 1, 2, np.nan]], dtype="f4")
    expected = scipy.special.erfinv(x.astype(float))
    np.testing.assert_allclose(jax.vmap(fuse(lax.erf_inv))(x), expected, rtol=FLOAT.eps)
