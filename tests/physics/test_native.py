"""The work that the native engine skips must leave no trace."""

import contextlib
import gc
import weakref

import jax
import mujoco
import numpy as np
import pytest
from mujoco import batch as mj_batch

from jaxrl import MujocoPhysics
from jaxrl.physics import mjlog
from jaxrl.physics.model import Model
from jaxrl.physics.native import NativeEngine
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


def test_a_program_outlives_its_engine():
    engine = NativeEngine(Model(MODEL), np.dtype("float32"))
    physics, held = start(-0.5), [engine]
    step = jax.jit(lambda data: held.pop().step(data, {}, 3, True)[0]["qpos"])
    compiled, gone = step.lower(physics.data).compile(), weakref.ref(engine)
    del engine, step
    gc.collect()
    assert gone() is None
    np.testing.assert_array_equal(compiled(physics.data), physics.step(3).data.qpos)


def test_an_error_in_python_reaches_the_caller(monkeypatch):
    def fail(*_):
        raise OSError("no more threads")

    monkeypatch.setattr(mj_batch.Batch, "step", fail)
    with pytest.raises(Exception, match="no more threads"):
        jax.block_until_ready(start(0.0).step())


def test_the_path_for_other_platforms_gives_the_same(monkeypatch):
    def step():
        engine, data = NativeEngine(Model(MODEL), np.dtype("float32")), start(-0.5).data
        return jax.vmap(lambda v: engine.step(data.replace(qvel=v * data.qvel), {}, 3, True))(
            np.arange(3.0)
        )

    expected = step()
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    jax.tree.map(np.testing.assert_array_equal, step(), expected)


def test_mutings_of_the_log_may_end_in_any_order():
    def settings():
        return mujoco.MjLogConfig.get().logto_console, mujoco.MjLogConfig.get().logto_file

    usual, first = settings(), contextlib.ExitStack()
    first.enter_context(mjlog.muted("console", "file"))
    with mjlog.muted("file"):
        first.close()
        assert settings() == (usual[0], False)
    assert settings() == usual
