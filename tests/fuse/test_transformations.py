"""Derivatives of kernels, and kernels that take in the code around them, against plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxrl.fuse import enclose, forward_mode_only, fuse

KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(2, 21, 3)).astype(np.float32)


def swirl(x, w):
    return {"y": jnp.sin(x * w) + x[::-1] * (x @ w), "sign": x[0] > 0, "w": w}


def repeat(inner):
    def outer(x, w):
        return lax.fori_loop(0, 3, lambda _, v: jnp.tanh(inner(v, w)["y"]), x).sum()

    return outer


def assert_close(actual, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, 1e-4, 1e-4), actual, expected)


def kernel_calls(function, *args):
    return jax.jit(function).lower(*args).as_text().count("custom_call @jaxrl_fuse")


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: jax.vmap(jax.grad(f, (0, 1))),
        lambda f: jax.vmap(jax.jacfwd(f, 1)),
        lambda f: jax.grad(lambda x, w: jax.vmap(f, (0, None))(x, w[0]).sum(), 1),
        lambda f: lambda x, w: jax.hessian(f)(x[0], w[0]),
        lambda f: lambda x, w: jax.jacrev(jax.jacfwd(f))(x[0], w[0]),
    ],
    ids=["grad", "jacfwd", "grad of vmap", "hessian", "reverse over forward"],
)
def test_derivatives(transform):
    expected = jax.jit(transform(repeat(swirl)))(X, W)
    outer = repeat(fuse(swirl))
    assert_close(jax.jit(transform(outer))(X, W), expected)
    assert_close(jax.jit(transform(lambda *args: enclose(outer, *args)))(X, W), expected)


def test_a_derivative_with_only_forward_mode_says_so():
    square = fuse(lambda x: forward_mode_only(x * x, "Go forward."))
    assert jax.jacfwd(square)(3.0) == 6
    with pytest.raises(NotImplementedError, match="Go forward"):
        jax.grad(square)(3.0)


def test_a_loop_within_a_kernel_has_both_modes():
    def power(x):
        return lax.scan(lambda v, _: (jnp.sin(v * x), None), x, length=4)[0]

    for derivative in (jax.grad, jax.jacfwd):
        assert_close(derivative(fuse(power))(1.1), derivative(power)(1.1))


def test_enclosed_calls_become_one():
    inner = fuse(swirl)

    def outer(x, w):
        return repeat(inner)(x, w) + jax.vmap(inner, (0, None))(jnp.stack([x, w]), w)["y"].sum()

    enclosed = jax.vmap(lambda *args: enclose(outer, *args))
    assert (kernel_calls(jax.vmap(outer), X, W), kernel_calls(enclosed, X, W)) == (2, 1)
    assert_close(enclosed(X, W), jax.vmap(outer)(X, W))


@pytest.mark.parametrize(
    "extra",
    [
        lambda y: lax.top_k(y, 1)[0][0],
        lambda y: jax.random.normal(jax.random.wrap_key_data(jnp.ones(4, "u4"), impl="rbg")) * y[0],
        jax.jit(lambda y: jax.random.normal(KEY) * y[0]),
        lambda y: jnp.tanh(jnp.ones((300, 300)) @ jnp.tile(y, 100)).sum(),
        lambda y: jnp.arange(5000.0)[(y[0] * 100).astype(int)],
        lambda y: jax.vmap(fuse(jnp.sin))(jnp.tile(y, 5)).sum(),
        lambda y: jax.pure_callback(np.sum, y[0], y, vmap_method="sequential"),
    ],
    ids=["unsupported", "other keys", "constant key", "large", "table", "copies", "callback"],
)
def test_what_cannot_be_enclosed_is_left_to_xla(extra, caplog):
    caplog.set_level("INFO", "jaxrl")
    inner = fuse(swirl)
    enclosed = jax.vmap(lambda *args: enclose(lambda x, w: extra(inner(x, w)["y"]), *args))
    assert "fused_call" in str(jax.make_jaxpr(enclosed)(X, W))
    assert "XLA will run" in caplog.text
    assert_close(enclosed(X, W), jax.vmap(lambda x, w: extra(swirl(x, w)["y"]))(X, W))


@pytest.mark.parametrize("x64", [False, True])
def test_random_draws_are_jax_s_own(x64):
    def draw(key, n):
        keys = jax.random.split(jax.random.fold_in(key, n), (2, 3))
        chosen = lax.cond(n > 9, lambda: jax.random.split(keys[0, 1])[1], lambda: keys[1, n % 3])
        bits = [jax.random.bits(chosen, (2, 2), kind) for kind in ("u1", "u2", "u4", int_type)]
        shifted = jax.vmap(lambda k: jax.random.uniform(k, (2,)))(keys[0])
        return chosen, bits, shifted, jax.random.randint(key, (3,), -4, n + 1)

    with jax.enable_x64(x64):
        int_type = jnp.result_type(jnp.uint)
        args = jax.random.split(jax.random.key(0), 21), jnp.arange(21)
        enclosed = jax.vmap(lambda *args: enclose(draw, *args))
        assert kernel_calls(enclosed, *args) == 1
        assert jax.tree.all(jax.tree.map(jnp.array_equal, enclosed(*args), jax.vmap(draw)(*args)))


def test_enclosed_code_may_close_over_a_tracer_or_rely_on_rounding():
    assert jax.grad(lambda w: enclose(lambda x: x * w, 3.0))(2.0) == 3
    assert enclose(lambda x, big: (x + big) - big, 1.25, 2.0**23) == 1


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x + 0.0 * jnp.sqrt(x),
        lambda x, n: jnp.where(x > 0, x, 0) * jnp.log(x),
        lambda x, n: jnp.arctan2(0.0 - jnp.where(x > 0, x, 0), -1.0),
        lambda x, n: jnp.arctan2(-x + jnp.abs(x), -1.0),
        lambda x, n: (x > 0) @ (x > -1),
        lambda x, n: jnp.arange(300)[(jnp.abs(x) * 70).astype(jnp.uint8)],
        lambda x, n: (x.view(jnp.uint32) % n).astype(float),
    ],
)
def test_enclosed_code_keeps_nan_signed_zero_and_weak_types(function):
    def batched(call):
        return jax.jit(jax.vmap(call, (0, None)))(X, 3)

    assert_close(batched(lambda *args: enclose(function, *args)), batched(function))


@pytest.mark.parametrize("rows", [16, 21, 64])
def test_working_in_place_leaves_the_arguments_alone(rows):
    step = jax.vmap(lambda *args: enclose(lambda x, y: (x + y, x), *args))
    x, y = (jnp.asarray(RNG.normal(size=(rows, 3)), np.float32) for _ in range(2))
    ends = jax.jit(lambda x, y: (lax.fori_loop(0, 4, lambda _, p: step(*p), (x, y)), x))(x, y)
    assert_close(ends, ((5 * x + 3 * y, 3 * x + 2 * y), x))
