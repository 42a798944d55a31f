"""The work that the native engine skips must leave no trace."""

import jax
import mujoco
import numpy as np
import pytest
from mujoco import batch as mj_batch

from jaxrl import MujocoPhysics
from tests.physics.models import HOPPER, assert_same_data, simulate

MODEL = mujoco.MjModel.from_xml_string(HOPPER)
SUBSTEPS = 40  # enough for the sensors to be skipped


def start(speed):
    return MujocoPhysics.from_model(MODEL, "native").with_data(qvel=speed, ctrl=[3.0, -0.5])


@pytest.mark.parametrize("legacy", [True, False])
def test_sensors_describe_the_last_of_many_substeps(legacy):
    expected = simulate(MODEL, SUBSTEPS, legacy, qvel=-0.5, ctrl=[3.0, -0.5])
    with jax.enable_x64():
        physics = start(-0.5).replace(legacy_step=legacy).step(SUBSTEPS)
        assert_same_data(physics, expected, tolerance=1e-9)


def test_many_substeps_do_not_depend_on_the_batch():
    step = jax.vmap(lambda speed: start(speed).step(SUBSTEPS))
    crowd, few = step(np.array([1e15, -0.5, 0.3, np.nan, 1.0])), step(np.array([-0.5, 0.3]))
    assert crowd.check_divergence().tolist() == [True, False, False, True, False]
    jax.tree.map(lambda x, y: np.testing.assert_array_equal(x[1:3], y), crowd, few)


def test_an_error_in_an_early_substep_is_divergence(monkeypatch):
    step = mj_batch.Batch.step

    def fail_early(batch, ids, nstep, stage=0):
        step(batch, ids, nstep, stage)
        if nstep > 1:
            raise mj_batch.SimulationError(np.array([1]), "out of memory")

    monkeypatch.setattr(mj_batch.Batch, "step", fail_early)
    physics = jax.vmap(lambda speed: start(speed).step(SUBSTEPS + 1))(np.zeros(3))
    assert physics.check_divergence().tolist() == [False, True, False]
    assert (physics.data.sensordata[0] != 0).any()


def test_the_profiler_still_runs_afterwards():
    jax.block_until_ready(start(0.0).step())
    data = mujoco.MjData(MODEL)
    mujoco.mj_step(MODEL, data, 100)
    assert data.timer[mujoco.mjtTimer.mjTIMER_STEP].duration > 0
