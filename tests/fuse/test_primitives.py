"""Each primitive against `jax.vmap`, on variables and again on constants, which are folded."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxrl.fuse import UnsupportedError, fuse, interpret, threefry
from tests.fuse.oracle import assert_matches_vmap

ROWS = 37
RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(2, ROWS, 3, 4)).astype(np.float32)
INDICES = RNG.integers(-6, 7, size=(ROWS, 3)).astype(np.int32)
INTEGERS = np.array([0, 1, -1, 2, -7, 13, 31, 32, 40, 2**31 - 1, -(2**31)], np.int32)
SPECIAL = np.array([0, 1, -1, 0.5, 1.5, -2.5, 3e9, np.inf, -np.inf, np.nan], np.float32)

UNARY = [
    "abs", "acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "ceil", "cos", "cosh", "erf",
    "exp", "exp2", "expm1", "floor", "is_finite", "log", "log1p", "logistic", "neg", "round",
    "rsqrt", "sign", "sin", "sinh", "sqrt", "square", "stop_gradient", "tan", "tanh",
]  # fmt: skip
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge", "max", "min"]
BINARY = ["add", "sub", "mul", "div", "rem", *COMPARISONS]
BITS = ["bitwise_and", "bitwise_or", "bitwise_xor", "shift_left", "shift_right_logical",
        "shift_right_arithmetic"]  # fmt: skip


def positive(x):
    return x @ x.T + jnp.eye(3)


def bounded_while(x, y, i):
    def once(value, _):
        return lax.cond(
            value.sum() < 30,
            lambda v: jnp.cos(v) ** 2 + jnp.abs(v) * 1.5 + jnp.sin(v) ** 2 + v[::-1] * 0,
            lambda v: v,
            value,
        ), None

    return lax.scan(once, x, length=50)[0]


def nested_loops(x, y, i):
    def outer(carry):
        n, total, zero = carry
        inner = lax.while_loop(lambda v: v < n, lambda v: v + 1 + jnp.abs(y[0, 0]), 0.0)
        return n + 1, total + inner + zero, zero * total

    return lax.while_loop(lambda c: c[0] < i[0], outer, (0, x, jnp.zeros_like(x)))


def long_branch(x):
    for _ in range(4):
        x = jnp.sin(x) * 2 + 1
    return x


@jax.custom_vjp
def with_vjp(x):
    return x * 2


with_vjp.defvjp(lambda x: (x * 2, None), lambda _, g: (g * 2,))

PROGRAMS = {
    "integer_pow": lambda x, y, i: (x**2, x**5, (2 + x * x) ** -3, x**0, i**3),
    "pow": lambda x, y, i: (jnp.abs(x) ** y, x**2.0, jnp.abs(x) ** 0.3, jnp.abs(x[:, 0]) ** i),
    "atan2": lambda x, y, i: jnp.arctan2(x, y),
    "rint": lambda x, y, i: jnp.rint(jnp.floor(x * 8) / 2),
    "clamp": lambda x, y, i: lax.clamp(-0.5, x, jnp.abs(y)),
    "select_n": lambda x, y, i: (jnp.where(x > y, x, 0), lax.select_n(i[0] % 3, x, y, -x)),
    "logic": lambda x, y, i: (
        (x > 0) & ~(y > 0) | (x > y) ^ (y > 1),
        jnp.where(x > 0, y > 0, True),
        (x > 0) < (y > 0),
        ~i,
    ),
    "convert": lambda x, y, i: [v.astype(t) for v in (jnp.abs(x) * 9, i, x > 0) for t in "?bBiIf"],
    "bitcast": lambda x, y, i: lax.bitcast_convert_type(x, jnp.int32),
    "reshape": lambda x, y, i: (
        x.reshape(2, 6),
        lax.reshape(x, (12,), (1, 0)),
        x[None].squeeze(),
        x.T,
        x[::-1],
        jnp.copy(x),
    ),
    "slice": lambda x, y, i: (
        x[1:, ::2],
        x[2, 3],
        x[:0],
        jnp.split(x, [1, 3], axis=1),
        jnp.unstack(x),
        jnp.unstack(i),
    ),
    "join": lambda x, y, i: (
        jnp.concatenate([x, y], 1),
        jnp.stack([x, y], 1),
        jnp.tile(x, (2, 1)),
        jnp.broadcast_to(x[:, None], (3, 2, 4)),
    ),
    "pad": lambda x, y, i: lax.pad(x, y[0, 0], [(1, -1, 1), (-2, 2, 2)]),
    "iota": lambda x, y, i: (x * jnp.eye(3, 4), jnp.tril(x), jnp.empty((0, 2)), jnp.diag(x)),
    "reduce": lambda x, y, i: (
        x.sum(0),
        x.prod(1),
        x.max(),
        x.min(1),
        (x > 0).all(0),
        (x > 1).any(1),
        x[:0].sum(),
    ),
    "cumulative": lambda x, y, i: (
        x.cumsum(1),
        x.cumprod(0),
        lax.cummax(x, 1, reverse=True),
        lax.cummin(x, 0),
    ),
    "argmax": lambda x, y, i: (x.argmax(1), x.argmin(0), i.argmax(), jnp.log(x).argmin(1)),
    "sort": lambda x, y, i: (
        jnp.sort(jnp.log(x)),
        jnp.argsort(i),
        lax.sort((jnp.sign(x), y), 0, num_keys=2),
    ),
    "nonzero": lambda x, y, i: jnp.nonzero(i > 0, size=2),
    "gather": lambda x, y, i: (
        x[i],
        x[:, i],
        x[i, i],
        x[np.array([2, 0])],
        x.at[i].get(mode="fill", fill_value=7),
        jnp.take_along_axis(x, i[:, None], 1, mode="clip"),
    ),
    "scatter": lambda x, y, i: (
        x.at[i[0]].set(y[0]),
        x.at[i].add(y),
        x.at[:, i].multiply(2),
        x.at[i].min(y),
        x.at[i].max(y, mode="clip"),
        jax.vmap(lambda r, j: r.at[j].add(1))(x, i),
    ),
    "dynamic_slice": lambda x, y, i: (
        lax.dynamic_slice(x, i[:2], (2, 2)),
        lax.dynamic_update_slice(x, y[:2, :1], i[:2]),
    ),
    "dot_general": lambda x, y, i: (x @ y.T, jnp.einsum("ij,ik->ikj", x, y), jnp.vdot(x, y), i @ i),
    "cholesky": lambda x, y, i: jnp.linalg.cholesky(jnp.stack([positive(x), positive(y)])),
    "triangular_solve": lambda x, y, i: [
        lax.linalg.triangular_solve(
            positive(x) + 3 * jnp.eye(3),
            y if left else y.T,
            left_side=left,
            lower=lower,
            transpose_a=flip,
            unit_diagonal=left and lower and flip,
        )
        for left in (True, False)
        for lower in (True, False)
        for flip in (True, False)
    ],
    "while": nested_loops,
    "scan": lambda x, y, i: (
        lax.scan(lambda c, r: (c + r, c * r), y[0], x, reverse=True),
        lax.fori_loop(0, 9, lambda n, v: v / 2 + n, x),
    ),
    "scan_that_settles": bounded_while,
    "cond": lambda x, y, i: (
        lax.cond(i[0] > 4, long_branch, lambda v: y, x),
        lax.switch(i[1], [long_branch, jnp.abs, lambda v: long_branch(y), jnp.negative], x),
        long_branch(x),
    ),
    "calls": lambda x, y, i: (
        jax.nn.relu(x),
        with_vjp(x),
        jax.checkpoint(jnp.tanh)(x),
        jax.custom_batching.sequential_vmap(jnp.exp)(x),
    ),
    "platform_index": lambda x, y, i: lax.platform_dependent(x, cpu=jnp.sin, default=jnp.cos),
    "gradient": lambda x, y, i: jax.grad(lambda v: (v * jnp.sin(v)).sum())(x),
    "gradient_of_a_branch": lambda x, y, i: jax.grad(
        lambda v: lax.cond(y[0, 0] > 0, jnp.sin, jnp.negative, v).sum()
    )(x),
}


def assert_matches_with_constants_too(function, *args):
    first = [arg[0] for arg in args]
    assert_matches_vmap(lambda *xs: (function(*xs), function(*map(jnp.asarray, first))), *args)


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    special = SPECIAL[SPECIAL != 3e9]
    x = np.concatenate([X.reshape(ROWS, -1), np.tile(special, (ROWS, 1))], axis=1)
    assert_matches_with_constants_too(getattr(lax, name), x)


@pytest.mark.parametrize("name", BINARY)
def test_binary(name):
    assert_matches_with_constants_too(getattr(lax, name), X, Y)


@pytest.mark.parametrize("name", BINARY)
def test_binary_spreads_nan_and_infinity(name):
    assert_matches_vmap(getattr(lax, name), *(x.ravel() for x in np.meshgrid(SPECIAL, SPECIAL)))


@pytest.mark.parametrize("name", BINARY + BITS)
def test_integers_at_their_limits(name):
    pairs = [x.ravel() for x in np.meshgrid(INTEGERS, INTEGERS)]

    def signed_and_unsigned(x, y):
        operation = getattr(lax, name)
        return operation(x, y), operation(x.astype(jnp.uint32), y.astype(jnp.uint32))

    assert_matches_vmap(signed_and_unsigned, *pairs)
    # The oracle gets variables: XLA's own constant folder can crash on these.
    folded = fuse(lambda: signed_and_unsigned(*map(jnp.asarray, pairs)))()
    np.testing.assert_array_equal(folded, jax.jit(signed_and_unsigned)(*pairs))


def test_float_to_integer_saturates():
    assert_matches_with_constants_too(lambda x: x.astype(jnp.int32), SPECIAL[None])


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(name):
    assert_matches_with_constants_too(PROGRAMS[name], X, Y, INDICES)


def test_every_rule_is_exercised():
    def names(jaxpr):
        inner = (names(sub) for sub in jax.extend.core.subjaxprs(jaxpr))
        return {eqn.primitive.name for eqn in jaxpr.eqns}.union(*inner)

    seen = {*UNARY, *BINARY, *(name.removeprefix("bitwise_") for name in BITS)}
    for program in PROGRAMS.values():
        seen |= names(jax.make_jaxpr(program)(X[0], Y[0], INDICES[0]).jaxpr)
    # These have tests of their own, in other files.
    seen |= {"sweep", "solve_symmetric", "tile_max"}
    seen |= {"fused_call", "closed_call", "forward_mode_only", "erf_inv", *threefry.RULES}
    assert interpret.RULES.keys() - seen <= {"empty", "unstack"}  # older JAX does without these


def test_sine_and_cosine_are_exact_to_float32():
    x = np.concatenate([RNG.uniform(-size, size, 20_000) for size in (1e-3, 4, 1e3, 5e8)])
    x = x.astype(np.float32)
    sin, cos = jax.vmap(fuse(lambda v: (jnp.sin(v), jnp.cos(v))))(x)
    np.testing.assert_allclose(sin, np.sin(x.astype(float)), rtol=2.5e-7, atol=1e-12)
    np.testing.assert_allclose(cos, np.cos(x.astype(float)), rtol=2.5e-7, atol=1e-12)


def test_float64():
    with jax.enable_x64():
        for name in ("cholesky", "cond", "gather", "pow"):
            args = X.astype(float), Y.astype(float), INDICES.astype(int)
            assert_matches_vmap(PROGRAMS[name], *args, tolerance=1e-12)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: lax.top_k(x, 1), "primitive 'top_k'"),
        (lambda x: lax.fori_loop(0, 5, lambda _, v: lax.lgamma(v), x), "primitive 'lgamma'"),
        (lambda x: x.astype(jnp.float16), "'convert_element_type' uses the type float16"),
    ],
)
def test_what_is_unsupported_is_named(function, message):
    with pytest.raises(UnsupportedError, match=message):
        fuse(function)(X[0])
