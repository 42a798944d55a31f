"""The suite on the CUDA back end, as far as that can be checked without a GPU."""

import jax
import numpy as np
import pytest

from benchmarks import parity
from jaxrl import suite
from tests import cuda_on_cpu
from tests.toys import keys

tasks = pytest.mark.parametrize(
    "task",
    [
        ("cartpole", "swingup"),
        pytest.param(("walker", "walk"), marks=pytest.mark.slow),
        pytest.param(("quadruped", "walk"), marks=pytest.mark.slow),
        pytest.param(("humanoid", "walk"), marks=pytest.mark.exhaustive),
        pytest.param(("humanoid_CMU", "walk"), marks=pytest.mark.exhaustive),
        pytest.param(("manipulator", "bring_ball"), marks=pytest.mark.exhaustive),
        pytest.param(("stacker", "stack_2"), marks=pytest.mark.exhaustive),
        pytest.param(("pendulum", "swingup"), marks=pytest.mark.exhaustive),
        pytest.param(("cheetah", "run"), marks=pytest.mark.exhaustive),
    ],
    ids="-".join,
)


@tasks
def test_one_lane_passes_parity(task, monkeypatch):
    cuda_on_cpu.install(monkeypatch)
    errors = parity.errors(suite.load(*task, "fused"), parity.record(*task))
    assert parity.passes("fused", errors), np.percentile(errors, [50, 99, 100])


@tasks
def test_a_step_is_one_launch_whose_ptx_assembles(task, tmp_path):
    env = suite.load(*task, "fused")
    state, _ = jax.eval_shape(jax.vmap(env.reset), keys(100))
    actions = np.zeros((100, *env.action_spec().shape), np.float32)
    launches = cuda_on_cpu.launches(jax.vmap(env.step), state, actions)
    assert len(launches) == 1 + env.task.slow_start
    for launch in launches:
        cuda_on_cpu.assemble(launch["kernel_data"], tmp_path)
