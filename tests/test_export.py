"""Code meant for accelerators lowers for them, with none present."""

import jax
import pytest

import jaxrl
from tests.ope.tabular import TARGET, Table, simulate
from tests.ope.test_tabular import UNBIASED
from tests.toys import keys

PLATFORMS = ("cuda", "tpu")


@pytest.mark.parametrize("task", [("cartpole", "swingup"), ("walker", "walk")])
@pytest.mark.slow
def test_mjx_environments(task):
    env = jaxrl.suite.load(*task, engine="mjx")

    def first_step(key):
        return env.step(env.reset(key)[0], env.action_spec().maximum)[1].reward

    exported = jax.export.export(jax.jit(jax.vmap(first_step)), platforms=PLATFORMS)(keys(4))
    assert (exported.platforms, exported.out_avals[0].shape) == (PLATFORMS, (4,))
    assert "callback" not in exported.mlir_module()


@pytest.mark.parametrize("name", ["IS", "WIS", "WDR"])
def test_estimators(name):
    estimate = jax.jit(UNBIASED[name](Table(TARGET), 0.9).estimate)
    batch = jaxrl.SampleBatch(simulate(4))
    exported = jax.export.export(estimate, platforms=PLATFORMS)(batch)
    assert exported.platforms == PLATFORMS
    assert [result.shape for result in exported.out_avals] == [()] * 15
