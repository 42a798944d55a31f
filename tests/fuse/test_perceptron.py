"""The kernels of small networks, against float64 NumPy and JAX's own derivatives."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.fuse import machine, perceptron
from jaxrl.fuse.perceptron import Layers


def reference(layers, weights, x, xp=jnp):
    for kernel, bias in weights[:-1]:
        x = x @ kernel + bias
        if layers.epsilon is not None:
            x = x / xp.sqrt(xp.mean(x**2, axis=-1, keepdims=True) + layers.epsilon)
        x = xp.tanh(x) if layers.activation == "tanh" else xp.maximum(x, 0)
    return x @ weights[-1][0] + weights[-1][1]


def draw(layers, rows):
    def normal(*shape):
        return np.random.default_rng([rows, *shape]).normal(size=shape).astype(np.float32)

    weights = [(normal(a, b) / a**0.5, normal(b)) for a, b in layers.shapes]
    return weights, normal(rows, layers.sizes[0]), normal(rows, layers.sizes[-1])


@pytest.fixture(params=[0, 8, 4], ids="{} lanes".format)
def _lanes(request, monkeypatch):
    """Tiles as other processors have them. 0 stands for this one."""
    if request.param:
        host = type("Narrow", (machine.Target,), {"width": request.param})
        target = host(**dataclasses.asdict(machine.host()) | {"compiler": str(request.param)})
        monkeypatch.setattr(machine, "host", lambda: target)
    perceptron._kernel.cache_clear()


@pytest.mark.usefixtures("_lanes")
@pytest.mark.parametrize(
    ("layers", "rows"),
    [
        (Layers((5, 64, 64, 1), "tanh", None), 1003),
        (Layers((7, 70, 3, 13), "relu", 1e-6), 129),
        (Layers((1, 2), "relu", None), 1),
    ],
)
def test_outputs_and_gradients(layers, rows):
    weights, x, pull = draw(layers, rows)
    expected = reference(layers, *jax.tree.map(np.float64, (weights, x)), np)
    np.testing.assert_allclose(perceptron.apply(layers, weights, x), expected, atol=2e-5)

    def gradients(function, wanted):
        return jax.jit(jax.grad(lambda *args: jnp.sum(pull * function(layers, *args)), wanted))

    for wanted in (0, 1, (0, 1)):
        found = (gradients(f, wanted)(weights, x) for f in (perceptron.apply, reference))
        for ours, theirs in zip(*map(jax.tree.leaves, found), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=2e-5 * np.abs(theirs).max())


@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_an_activation_over_all_floats(activation):
    x = np.float32([*np.linspace(-12, 12, 4001), *np.logspace(-30, 38, 69), np.inf, np.nan])[
        :, None
    ]
    layers, weights = Layers((1, 1, 1), activation, None), [(jnp.ones((1, 1)), jnp.zeros(1))] * 2
    expected = np.tanh(x.astype(float)) if activation == "tanh" else np.maximum(x, 0)
    np.testing.assert_allclose(perceptron.apply(layers, weights, x), expected, rtol=5e-7)
