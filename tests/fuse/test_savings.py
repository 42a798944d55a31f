"""Work that the compiler proves needless goes, and the results stay."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxrl.fuse import fuse
from jaxrl.fuse.schedule import Block
from tests.fuse.oracle import assert_matches_vmap, operations, plan

RNG = np.random.default_rng(0)


def turn(angle):
    c, s = jnp.cos(angle), jnp.sin(angle)
    return jnp.array([[c, 0, s], [0, 1, 0], [-s, 0, c]])


def test_a_rotation_keeps_lengths_without_any_trigonometry():
    def length(angles, x):
        turned = turn(angles[0]) @ turn(angles[1]) @ jnp.array([3.0, 0, 4])
        return x * (turned @ turned)

    assert operations(length, jnp.ones(2), 1.0) == ["mul"]
    assert fuse(length)(jnp.array([0.3, 2.0]), 2.0) == 50


def test_equal_polynomials_share_a_node_and_close_ones_do_not():
    def squares(x, y):
        square = (x + y) ** 2
        return square, x * x + y * (2 * x + y), x * x + y * (2.000001 * x + y) - square

    assert operations(lambda x, y: squares(x, y)[:2], 1.0, 1.0) == ["add", "mul"]
    assert fuse(squares)(1024.0, 1024.0)[2] == 1


def test_a_constant_is_exact_beside_terms_that_could_be_huge():
    assert fuse(lambda x: ((1e3 * x) ** 9 + 0.25) * 2 - 2 * (1e3 * x) ** 9)(1e-3) == 0.5


def contacts(gaps, rows, start):
    """Like a solver: masked rows are built once, and summed on each pass of a loop."""
    masked = jnp.tanh(rows @ rows.T)[:, :3] * (gaps < 0)[:, None]

    def improve(carry):
        x, passes = carry
        residual = masked @ x
        pull = jnp.where(residual < 0, 2.0, 0) * residual
        return x - 0.1 * pull @ masked, passes + 1

    return lax.while_loop(lambda carry: carry[1] < 2 + (gaps[0] > 0), improve, (start, 0))[0]


def contact_arguments(share):
    rows, start = (RNG.normal(size=(200, *x)).astype(np.float32) for x in ((5, 4), (3,)))
    return RNG.random((200, 5), np.float32) - np.float32(share), rows, start


@pytest.mark.parametrize("share", [0, 0.03, 0.5, 1])
def test_skipping_is_exact_whatever_the_neighbours(share):
    args = contact_arguments(share)
    assert_matches_vmap(contacts, *args)
    run, order = jax.jit(jax.vmap(fuse(contacts))), RNG.permutation(200)
    np.testing.assert_array_equal(run(*args)[order], run(*(x[order] for x in args)))
    alone = jax.vmap(fuse(contacts))(*(x[:1] for x in args))
    np.testing.assert_array_equal(alone, run(*args)[:1])


def test_masked_work_is_behind_a_jump_in_the_loop_and_before_it():
    schedule = plan(contacts, *(x[0] for x in contact_arguments(0))).schedule
    for steps in schedule.steps.values():
        blocks = [step for step in steps if isinstance(step, Block)]
        assert len({block.guard for block in blocks}) >= 4
        assert sum(len(block.nodes) for block in blocks) > 2 * (len(steps) - len(blocks))


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_of_masks(seed, monkeypatch):
    monkeypatch.setattr("jaxrl.fuse.skip._WORTH_A_JUMP", 8)

    def program(x, flags):
        rng, values = np.random.default_rng(seed), list(x)
        for _ in range(40):
            a, b = (values[i] for i in rng.integers(-min(len(values), 8), 0, 2))
            flag = flags[rng.integers(4)]
            options = [
                lambda a, b, flag: a * flag,
                lambda a, b, flag: jnp.clip(a * b, -2, 2),
                lambda a, b, flag: (a - b) / 2,
                lambda a, b, flag: jnp.where(flag, jnp.sin(a), b),
                lambda a, b, flag: jnp.where(a * flag < 0, a, b),
                lambda a, b, flag: jnp.where(flag, 0, jnp.maximum(a, b)),
                lambda a, b, flag: lax.fori_loop(0, 3, lambda _, v: v / 2 + a * flag / 2, b),
                lambda a, b, flag: jnp.cos(a),
            ]
            values.append(options[rng.integers(len(options))](a, b, flag))
        return jnp.stack(values[::6])

    flags = RNG.random((320, 4)) < [0.02, 0.98, 0.05, 0.5]
    assert_matches_vmap(program, RNG.normal(size=(320, 4)).astype(np.float32), flags)
