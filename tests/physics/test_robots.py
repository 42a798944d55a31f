"""What a robot's task needs, and whole robots, against C MuJoCo."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jaxrl
from benchmarks import parity, robots
from jaxrl import MujocoPhysics
from jaxrl.physics.data import SETTABLE
from tests import cuda_on_cpu
from tests.fuse.oracle import plan
from tests.physics.models import HOPPER, SKITTLE, assert_same_data, simulate

KEYS = """<keyframe>
  <key name="rest"/>
  <key name="home" time="2" qpos="0.1 0.2" qvel="1 2" act="0.3" ctrl="1 0" mpos="4 5 6"/>
</keyframe></mujoco>"""
MODEL = mujoco.MjModel.from_xml_string(HOPPER.replace("</mujoco>", KEYS))
engines = pytest.mark.parametrize(
    "engine", ["native", pytest.param("fused", marks=pytest.mark.slow)]
)


@engines
def test_a_keyframe_by_name_or_number(engine):
    physics, expected = MujocoPhysics.from_model(MODEL, engine).step(), mujoco.MjData(MODEL)
    mujoco.mj_resetDataKeyframe(MODEL, expected, 1)
    mujoco.mj_forward(MODEL, expected)
    for key in ("home", 1):
        data = physics.with_data(qfrc_applied=1).keyframe(key).data
        for name in (*SETTABLE, "xpos"):
            np.testing.assert_allclose(getattr(data, name), getattr(expected, name), atol=1e-6)


@engines
def test_a_keyframe_that_is_drawn_under_jit(engine):
    physics = MujocoPhysics.from_model(MODEL, engine)
    starts = jax.jit(jax.vmap(physics.keyframe))(np.arange(-1, 3))
    np.testing.assert_allclose(starts.data.qpos[1:3], MODEL.key_qpos, atol=1e-6)
    assert starts.check_divergence().tolist() == [True, False, False, True]


@pytest.mark.parametrize(
    ("key", "words"), [("hom", "Did you mean 'home'"), (2, "0 to 1"), ("", "''")]
)
def test_a_keyframe_that_is_not_there(key, words):
    with pytest.raises(ValueError, match=words):
        MujocoPhysics.from_model(MODEL, "native").keyframe(key)
    with pytest.raises(ValueError, match="no keyframes"):
        MujocoPhysics.from_xml_string(HOPPER, "native").keyframe(key)


class Servo(jaxrl.Task):
    calls: int = 0

    def initialize_episode(self, physics, key):
        return self, physics.keyframe("home")

    def before_step(self, action, physics):
        return self, physics

    def before_substep(self, action, physics):
        data = physics.data
        control = 9 * (action - data.qpos) - data.qvel / 2 + data.sensordata[3:5]
        return self.replace(calls=self.calls + 1), physics.set_control(control)

    def action_spec(self, physics):
        return physics.action_spec()

    def get_observation(self, physics):
        return physics.named.data.cfrc_ext["leg"]

    def get_reward(self, physics):
        return physics.named.data.qfrc_actuator["hip"][0]


@engines
def test_a_controller_runs_before_every_substep(engine):
    env = jaxrl.Environment(MujocoPhysics.from_model(MODEL, engine), Servo(), n_sub_steps=7)
    target, expected = np.array([-0.1, 0.3]), mujoco.MjData(MODEL)
    state, timestep = env.step(env.reset(jax.random.key(0))[0], target)

    mujoco.mj_resetDataKeyframe(MODEL, expected, 1)
    for _ in range(7):
        mujoco.mj_step1(MODEL, expected)
        expected.ctrl = 9 * (target - expected.qpos) - expected.qvel / 2 + expected.sensordata[3:5]
        mujoco.mj_step2(MODEL, expected)
    assert state.task.calls == 7
    np.testing.assert_allclose(state.physics.data.qvel, expected.qvel, rtol=1e-4)
    np.testing.assert_allclose(timestep.reward, expected.qfrc_actuator[1], rtol=1e-4)


@pytest.mark.parametrize("option", ["", '<option><flag sensor="disable"/></option>'])
def test_native_has_cfrc_ext_without_a_sensor_that_needs_it(option):
    model = mujoco.MjModel.from_xml_string(SKITTLE.replace("<worldbody>", option + "<worldbody>"))
    expected = simulate(model, 60)
    assert expected.cfrc_ext[1, 5] > 10
    assert_same_data(MujocoPhysics.from_model(model, "native").step(60), expected)


def test_sizes_and_gains_are_numbers_under_jit_and_can_be_changed():
    physics = MujocoPhysics.from_model(MODEL, "native")

    @jax.jit
    def grown(scale):
        sizes = physics.model.geom_size
        return physics.with_model(
            geom_size=sizes.at[2, 0].set(scale * float(sizes[2, 0]))
        ).model.geom_rbound

    np.testing.assert_allclose(grown(2.0), [0, 0.1, 0.25])


def test_a_gain_that_would_be_ignored_is_refused():
    physics = MujocoPhysics.from_model(MODEL, "native")
    with pytest.raises(NotImplementedError, match="no actuator has a `forcerange`"):
        physics.with_model(actuator_forcerange=np.ones((2, 2)))
    with pytest.raises(ValueError, match=r"without `biastype`.* at \[0\]"):
        physics.with_model(actuator_biasprm=physics.model.actuator_biasprm.at[:, 1].set(-1))


@pytest.mark.slow
def test_visual_meshes_add_nothing_to_the_kernel():
    def size(extra):
        mesh = '<asset><mesh name="m" builtin="sphere" params="3"/></asset><worldbody>'
        xml = SKITTLE.replace("<worldbody>", mesh).replace("<freejoint/>", "<freejoint/>" + extra)
        physics = MujocoPhysics.from_xml_string(xml)
        assert physics.engine == "fused"
        return len(
            plan(lambda x: physics.with_data(qvel=x).step(3).data.qpos, jnp.zeros(6)).schedule
        )

    assert size('<geom type="mesh" mesh="m" contype="0" conaffinity="0" mass="0"/>' * 9) == size("")


@pytest.mark.slow
@pytest.mark.parametrize(("iterations", "probes"), [(1, 4), (3, 5)])
def test_a_solver_that_stops_early_does_so_as_in_c_with_its_gradient(iterations, probes):
    option = f'<option iterations="{iterations}" ls_iterations="{probes}"/><worldbody>'
    model = mujoco.MjModel.from_xml_string(SKITTLE.replace("<worldbody>", option))
    qvel, converged = np.array([1, 0.5, -1, 3, -2, 5]), mujoco.MjModel.from_xml_string(SKITTLE)
    expected = simulate(model, 12, qvel=qvel)
    assert (
        iterations > 1
        or np.abs(expected.qvel - simulate(converged, 12, qvel=qvel).qvel).max() > 1e-3
    )

    with jax.enable_x64():
        physics = MujocoPhysics.from_model(model)
        assert physics.engine == "fused"
        assert_same_data(physics.with_data(qvel=qvel).step(12), expected, 1e-5)
        slopes = jax.grad(lambda x: physics.with_data(qvel=x).step(12).data.qvel[0])(qvel)
    ends = [
        [simulate(model, 12, qvel=qvel + h).qvel[0] for h in s * np.eye(6)] for s in (1e-6, -1e-6)
    ]
    np.testing.assert_allclose(slopes, np.subtract(*ends) / 2e-6, atol=1e-3)


def robot(name, *marks):
    missing = pytest.mark.skipif(not robots.scene(name).exists(), reason="JAXRL_TEST_DATA lacks it")
    return pytest.param(name, marks=[missing, pytest.mark.slow, *marks])


@pytest.mark.parametrize("name", [robot("barkour"), robot("go2")])
@pytest.mark.parametrize("mode", robots.MODES)
def test_a_robot_on_auto_passes_parity(name, mode):
    env = robots.environment(name, mode)
    errors = parity.errors(env, robots.record(name, env.task))
    assert env.physics.engine == "fused"
    assert parity.passes("fused", errors), np.percentile(errors, [50, 99, 100])


@pytest.mark.parametrize("name", [robot("barkour"), robot("go2")])
def test_the_gradient_of_a_standing_robot(name):
    model = mujoco.MjModel.from_xml_path(str(robots.scene(name)))
    data = simulate(
        model,
        60,
        qpos=model.key_qpos[0] + 0.04 * (name == "barkour") * np.eye(19)[2],
        ctrl=model.key_ctrl[0] * (name == "barkour"),
    )
    state = {x: getattr(data, x) for x in ("qpos", "qvel", "qacc_warmstart", "ctrl")}
    weights = np.random.default_rng(0).normal(size=model.nv)
    assert data.ncon > 1

    physics = MujocoPhysics.from_model(model).with_data(**state)
    slopes = jax.grad(lambda x: physics.with_data(qvel=x).step(2).data.qvel @ weights)(
        np.float32(data.qvel)
    )
    ends = [
        [
            simulate(model, 2, **state | {"qvel": data.qvel + h}).qvel @ weights
            for h in s * np.eye(18)
        ]
        for s in (1e-5, -1e-5)
    ]
    np.testing.assert_allclose(slopes, np.subtract(*ends) / 2e-5, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("name", [robot("barkour"), robot("go2", pytest.mark.exhaustive)])
def test_a_robot_on_the_cuda_back_end(name, monkeypatch, tmp_path):
    env = robots.environment(name)
    state, _ = jax.eval_shape(env.reset, jax.random.key(0))
    (launch,) = cuda_on_cpu.launches(env.step, state, np.zeros(12, np.float32))
    expected = robots.record(name, env.task, episodes=4)
    cuda_on_cpu.install(monkeypatch)
    assert parity.passes("fused", parity.errors(env, expected))
    cuda_on_cpu.assemble(launch["kernel_data"], tmp_path)
