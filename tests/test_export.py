"""Code meant for accelerators lowers for them, with none present."""

import jax
import pytest

import jaxrl
from tests.toys import Constant, Point, Reach, keys

PLATFORMS = ("cuda", "tpu")


@pytest.mark.parametrize("task", [("cartpole", "swingup"), ("walker", "walk")])
def test_mjx_environments(task):
    env = jaxrl.suite.load(*task, engine="mjx")

    def first_step(key):
        return env.step(env.reset(key)[0], env.action_spec().maximum)[1].reward

    exported = jax.export.export(jax.jit(jax.vmap(first_step)), platforms=PLATFORMS)(keys(4))
    assert (exported.platforms, exported.out_avals[0].shape) == (PLATFORMS, (4,))
    assert "callback" not in exported.mlir_module()


@pytest.mark.parametrize(
    "kind", [jaxrl.ope.ImportanceSampling, jaxrl.ope.WeightedImportanceSampling]
)
def test_estimators(kind):
    batch = jaxrl.rollout(jaxrl.Environment(Point(), Reach()), Constant(), jax.random.key(0), 4, 8)
    exported = jax.export.export(jax.jit(kind(Constant(), 0.9).estimate), platforms=PLATFORMS)(
        batch
    )
    assert (exported.platforms, len(exported.out_avals)) == (PLATFORMS, 7)
