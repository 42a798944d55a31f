"""Sweeps in a kernel and under XLA, against a loop in NumPy and against `vmap`'s derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl.fuse import Rows, cpu, fuse, kernel, sweep
from jaxrl.fuse.program import Program
from tests import cuda_on_cpu

RNG = np.random.default_rng(0)
PAIRS = np.array([(i, j) for i in range(7) for j in range(i)])
LENGTHS, EACH = RNG.uniform(1, 2, len(PAIRS)), np.arange(len(PAIRS))
POINTS = np.float32(RNG.normal(size=(19, 7, 3)))


def springs(points, *, unroll=False):
    """Forces, energy and count of the springs that are compressed, found by two sweeps in turn."""
    gaps, is_short = jnp.zeros((len(PAIRS), 3)), jnp.zeros(len(PAIRS), bool)
    for part in np.split(EACH, [8]):
        gaps, is_short = sweep(
            lambda ends, length: (ends[1] - ends[0], jnp.linalg.norm(ends[1] - ends[0]) < length),
            len(part),
            [Rows(points, PAIRS[part]), Rows(LENGTHS, part)],
            [Rows(gaps, part), Rows(is_short, part)],
            unroll=unroll,
        )
    stiffness = 1 + points[0, 0] ** 2

    def spring(gap, length):
        energy = stiffness * jnp.sqrt(length**2 - gap @ gap)  # NaN unless it is compressed
        return jnp.stack([-gap, gap]) * energy, energy, jnp.int32(1)

    return sweep(
        spring,
        Rows(is_short, EACH),
        [Rows(gaps, EACH), Rows(LENGTHS, EACH)],
        [Rows(points, PAIRS), Rows(jnp.zeros(())), Rows(jnp.int32(0))],
        unroll=unroll,
    )


def by_hand(points):
    forces, total, count = np.array(points, float), 0, 0
    for (i, j), length in zip(PAIRS, LENGTHS, strict=True):
        if np.linalg.norm(gap := np.float64(points[j]) - points[i]) < length:
            energy = (1 + points[0, 0] ** 2) * np.sqrt(length**2 - gap @ gap)
            forces[[i, j]] += np.stack([-gap, gap]) * energy
            total, count = total + energy, count + 1
    return forces, total, count


WAYS = {
    "xla": springs,
    "rolled": fuse(springs),
    "unrolled": fuse(lambda x: springs(x, unroll=True)),
}


def assert_as_by_hand(function):
    expected = zip(*map(by_hand, POINTS), strict=True)
    for ours, theirs in zip(jax.jit(jax.vmap(function))(POINTS), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("way", WAYS)
def test_values(way):
    assert_as_by_hand(WAYS[way])


def test_values_in_one_lane(monkeypatch):
    cuda_on_cpu.install(monkeypatch)
    assert_as_by_hand(fuse(springs))


@pytest.mark.parametrize("way", WAYS)
def test_both_derivatives(way):
    def loss(function, points):
        forces, energy, _ = function(points)
        return (forces**2).sum() + energy

    point, change = np.float64(POINTS[:2])
    ends = (loss(by_hand, point + h * change) for h in (1e-6, -1e-6))
    expected = np.subtract(*ends) / 2e-6
    pushed = jax.jit(lambda x, t: jax.jvp(lambda x: loss(WAYS[way], x), (x,), (t,))[1])(*POINTS[:2])
    pulled = jax.jit(jax.grad(lambda x: loss(WAYS[way], x)))(POINTS[0])
    np.testing.assert_allclose([pushed, (pulled * change).sum()], expected, rtol=1e-3)


def test_in_a_loop_that_lanes_leave_at_different_times():
    def relax(points):
        def step(carry):
            moved, _, count = springs(carry[0])
            return carry[0] + (moved - carry[0]) / 8, count, carry[2] + 1

        return jax.lax.while_loop(lambda x: (x[1] > 2) & (x[2] < 9), step, (points, 99, 0))

    actual, expected = (jax.jit(jax.vmap(f))(POINTS) for f in (fuse(relax), relax))
    assert len(set(expected[2].tolist())) > 2
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def test_the_code_does_not_grow_with_the_passes():
    def lines(passes):
        def function(x):
            ids = np.arange(passes) % 7
            return sweep(lambda y: [jnp.sin(y)], passes, [Rows(x, ids)], [Rows(jnp.zeros(()))])

        types = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((7,), ())]
        return cpu.ir(kernel.plan(Program(function, *zip(types))), 8).count("\n")

    assert lines(5000) == lines(50)


@pytest.mark.parametrize("mode", ["clip", "fill"])
def test_each_lane_indexes_a_long_vector_of_constants(mode):
    table, indices = np.float32(RNG.normal(size=5000)), RNG.integers(-6000, 6000, (40, 2))

    def look_up(index):
        return jnp.asarray(table).at[index].get(mode=mode)

    np.testing.assert_array_equal(jax.vmap(fuse(look_up))(indices), jax.vmap(look_up)(indices))
