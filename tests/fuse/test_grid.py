import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxrl import fuse
from jaxrl.fuse import grid

SHAPE = 5, 7  # no whole number of tiles
RNG = np.random.default_rng(0)
TABLES = RNG.normal(size=(2, 3, 9, 2)).astype(np.float32)
FLAGS = RNG.random((3, 9)) < 0.5


def read(table, index):
    return jax.lax.dynamic_index_in_dim(table, index, keepdims=False, allow_negative_indices=False)


def cell(row, column, table, flags):
    """Reads by a loop's counter, by a lane's own index, past both ends, and a value at a time."""
    total = jax.lax.fori_loop(0, 9, lambda i, x: x + read(flags, i) * read(table, i)[0], 0.0)

    def take(carry):
        pending, found = carry
        is_turn = (number := fuse.tile_max(pending)) == pending
        return jnp.where(is_turn, -1, pending), jnp.where(is_turn, read(table, number)[1], found)

    _, found = jax.lax.while_loop(lambda x: x[0] >= 0, take, ((row + column) % 4 - 1, 0.0))
    return jnp.stack([total, read(table, 3 * row - column)[0], found])


def expected(table, flags):
    rows, columns = np.indices(SHAPE)
    numbers = (rows + columns) % 4 - 1
    parts = [
        np.full(SHAPE, flags @ table[:, 0]),
        table[np.clip(3 * rows - columns, 0, 8), 0],
        np.where(numbers >= 0, table[numbers, 1], 0),
    ]
    return np.stack(parts, axis=-1)


@pytest.fixture(params=["kernel", "vmap"])
def draw(request):
    if request.param == "kernel":
        return functools.partial(fuse.on_grid, cell, SHAPE)

    def by_vmap(*args):
        (eqn,) = jax.make_jaxpr(functools.partial(fuse.on_grid, cell, SHAPE))(*args).eqns[-1:]
        tables = [x[None] for x in args]
        return grid.by_vmap(eqn.params["program"], SHAPE, 1, tables).reshape(*SHAPE, 3)

    return by_vmap


def test_each_cell_has_the_functions_value_under_any_vmaps(draw):
    found = jax.jit(jax.vmap(jax.vmap(draw), (0, None)))(TABLES, FLAGS)
    wanted = [[expected(*x) for x in zip(tables, FLAGS, strict=True)] for tables in TABLES]
    np.testing.assert_allclose(found, wanted, atol=1e-6)
    found = jax.vmap(draw, (1, None))(TABLES[0].swapaxes(0, 1), FLAGS[0])
    np.testing.assert_allclose(found, [expected(x, FLAGS[0]) for x in TABLES[0]], atol=1e-6)


def test_an_empty_batch_and_a_derivative_pass_through():
    draw = functools.partial(fuse.on_grid, cell, SHAPE)
    assert jax.vmap(draw)(TABLES[0, :0], FLAGS[:0]).shape == (0, *SHAPE, 3)
    assert not jax.grad(lambda x: draw(x, FLAGS[0]).sum())(TABLES[0, 0]).any()
