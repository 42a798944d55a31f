import jax
import numpy as np

from jaxrl.fuse import fuse, kernel
from jaxrl.fuse.schedule import Block


def assert_matches_vmap(function, *args, tolerance=2e-5):
    actual = jax.jit(jax.vmap(fuse(function)))(*args)
    expected = jax.jit(jax.vmap(function))(*args)
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)


def plan(function, *args):
    (call,) = jax.make_jaxpr(fuse(function))(*args).eqns
    return kernel.plan(call.params["program"])


def operations(function, *args):
    """The names of the operations that every lane pays for, outside any loop."""
    steps = plan(function, *args).schedule.steps
    root = next((steps[region] for region in steps if region.parent is None), [])
    return [step.op for step in root if not isinstance(step, Block)]
