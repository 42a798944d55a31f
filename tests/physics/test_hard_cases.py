"""States and values that random models seldom reach, against C MuJoCo."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from jaxrl import MujocoPhysics
from tests.physics.models import CAPSTAN, arm, assert_same_data, rewritten, simulate
from tests.physics.oracle import step_errors

PUCK = """
<mujoco>
  <worldbody>
    <geom name="rink" type="plane" size="1 1 1" {rink}/>
    <body pos="0 0 0.09" euler="0 70 0">
      <joint type="slide" axis="1 0 0"/><joint type="slide"/><joint axis="0 1 0"/>
      <geom name="puck" type="capsule" size="0.04 0.12"/><site name="puck" size="0.3"/>
    </body>
  </worldbody>
  <sensor><touch site="puck"/></sensor>
  {extra}
</mujoco>
"""
SLIDING = {"qvel": [1.0, 0.5, 0.0]}

PAW = """
<mujoco>
  <option cone="elliptic" impratio="100"/>
  <worldbody>
    <geom type="plane" size="1 1 1" euler="0 6 0"/>
    <body pos="0 0 0.3"><freejoint/><geom size="0.06" mass="5" contype="0" conaffinity="0"/>
      <geom size="0.022" pos="0.02 0.01 -0.27" priority="1" condim="6" friction="0.8 0.02 0.01"
            solimp="0.015 1 0.022" margin="0.001"/>
      <site name="paw" pos="0.02 0.01 -0.27" size="0.03"/>
    </body>
  </worldbody>
  <sensor><touch site="paw"/></sensor>
</mujoco>
"""

LOGS = """
<mujoco>
  <default><geom type="capsule" euler="0 90 0"/></default>
  <worldbody>
    <geom size="0.05 0.2"/>
    <body pos="0 0 0.088">
      <joint type="slide" axis="1 0 0"/><joint type="slide"/><joint axis="0 1 0"/>
      <geom size="0.04 0.1"/>
    </body>
  </worldbody>
  <sensor><contact data="found force pos" num="2"/></sensor>
</mujoco>
"""

HAND = """
<mujoco>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body mocap="true" pos="0 0 0.02"><geom size="0.1"/><site name="palm" size="0.2"/>
      <body pos="0 0 0.3"><joint axis="0 1 0"/><geom size="0.03" pos="0.1 0 0"/></body>
    </body>
  </worldbody>
  <sensor><touch site="palm"/></sensor>
</mujoco>
"""

SERVOS = """
<mujoco>
  <option integrator="implicitfast" timestep="0.01"/>
  <default><geom size="0.05" pos="0.1 0 0" contype="0" conaffinity="0"/><joint axis="0 1 0"/>
  </default>
  <worldbody>
    <body><joint name="a" actuatorfrcrange="-0.5 0.5"/><geom/><body><joint name="b"/><geom/></body>
    </body>
    <body><joint name="c"/><geom/></body>
    <body><freejoint/><geom type="box" size="0.05 0.1 0.2"/></body>
  </worldbody>
  <tendon>
    <fixed damping="0.3"><joint joint="a" coef="1"/><joint joint="c" coef="-1"/></fixed>
    <fixed name="t" damping="0.3" actuatorfrclimited="true" actuatorfrcrange="-1 1">
      <joint joint="a" coef="1"/><joint joint="b" coef="2"/>
    </fixed>
  </tendon>
  <actuator>
    <position joint="a" kp="1" kv="0.2"/><velocity tendon="t" kv="0.2"/>
    <velocity joint="b" kv="0.3" forcerange="-0.5 0.5"/><damper joint="c" kv="1" ctrlrange="0 0.4"/>
    <muscle joint="c" lengthrange="-1 1" force="3"/>
  </actuator>
</mujoco>
"""


def on_auto(xml):
    model = mujoco.MjModel.from_xml_string(xml)
    physics = MujocoPhysics.from_model(model)
    assert physics.engine == "fused"
    return physics, model


def assert_close(errors, bound):
    assert {name: x.max() for name, x in errors.items() if not x.max() < bound} == {}


@pytest.mark.parametrize(
    "parts",
    [
        {"rink": 'friction="0.002" priority="1"', "extra": ""},
        {
            "rink": "",
            "extra": '<contact><pair geom1="rink" geom2="puck" friction="3e-4 3e-4"/></contact>',
        },
    ],
    ids=["priority", "pair"],
)
def test_ice_in_the_model(parts):
    physics, model = on_auto(PUCK.format(**parts))
    expected = simulate(model, 120, **SLIDING)
    assert expected.sensordata > 1
    assert_same_data(physics.with_data(**SLIDING).step(120), expected, tolerance=2e-3)


@pytest.mark.parametrize("engine", ["fused", pytest.param("mjx", marks=pytest.mark.slow)])
def test_ice_by_override_and_its_gradient(engine):
    model = mujoco.MjModel.from_xml_string(PUCK.format(rink="", extra=""))
    physics = MujocoPhysics.from_model(model, engine).with_data(**SLIDING)

    def speeds(frictions):
        def speed(friction):
            slippery = physics.with_model(geom_friction=friction * jnp.ones((2, 3)))
            return slippery.step(120).data.qvel[0]

        return jax.vmap(speed)(frictions)

    def expected(frictions):
        models = (rewritten(model, {"geom_friction": x}) for x in frictions)
        return np.array([simulate(x, 120, **SLIDING).qvel[0] for x in models])

    frictions = np.array([0, 1e-4, 3e-3, 0.05, 0.8])
    actual, pull = jax.vjp(speeds, jnp.asarray(frictions))
    np.testing.assert_allclose(actual, expected(frictions), atol=1e-4)
    slopes = (expected(frictions + 1e-6) - expected(frictions - 1e-6)) / 2e-6
    np.testing.assert_allclose(pull(jnp.ones(5))[0][2:], slopes[2:], rtol=0.02)


def test_a_soft_foot_in_an_elliptic_cone():
    physics, model = on_auto(PAW)
    along = [simulate(model, steps, qvel=[0.2, 0, 0, 0, 1, 2]) for steps in range(1, 200, 2)]
    assert max(data.sensordata[0] for data in along) > 40
    names = "qpos", "qvel", "qacc_warmstart"
    states = {name: np.float32([getattr(data, name) for data in along]) for name in names}
    assert_close(step_errors(physics, model, states), 2e-3)


def test_capsules_that_are_parallel_or_cross():
    physics, model = on_auto(LOGS)
    poses = [[x, 0, angle] for x in (0, 0.05, -0.15, 0.25, 0.305) for angle in (0, 5e-5, 0.01)]
    qpos = np.float32([*poses, [0.03, -0.06, 1], [-0.1, -0.1, -2]])
    assert [simulate(model, 0, qpos=x).ncon for x in qpos[:3]] == [2, 2, 1]
    assert_close(step_errors(physics, model, {"qpos": qpos}), 1e-3)


def test_a_capsule_upright_on_a_slope():
    physics, model = on_auto(
        '<mujoco><worldbody><body euler="25 35 0"><geom type="plane" size="1 1 1"/>'
        '<body pos="0 0 0.149"><joint type="slide"/><joint type="slide" axis="1 2 0"/>'
        '<geom type="capsule" size="0.05 0.1" euler="0 0 50"/></body></body></worldbody></mujoco>'
    )
    assert_close(step_errors(physics, model, {"qvel": np.float32([[-1, 0], [-0.1, 0.01]])}), 1e-4)


def test_a_mocap_body_touches_no_floor_and_carries_its_children():
    physics, model = on_auto(HAND)
    pose = {"mocap_pos": [[1, 2, 0.03]], "mocap_quat": [[0.96, 0, 0.28, 0]]}
    assert_same_data(physics.with_data(**pose).step(5), simulate(model, 5, **pose))


def test_implicitfast_at_every_limit():
    physics, model = on_auto(SERVOS)
    rng, sizes = np.random.default_rng(0), {"qvel": model.nv, "ctrl": model.nu, "act": model.na}
    states = {name: np.float32(2 * rng.normal(size=(100, n))) for name, n in sizes.items()}
    assert_close(step_errors(physics, model, states | {"act": np.abs(states["act"]) / 9}), 1e-5)


def test_runge_kutta_turning_beyond_pi_in_a_step():
    physics, model = on_auto(
        '<mujoco><option integrator="RK4" timestep="0.01"/><worldbody><body><joint type="ball"/>'
        '<geom type="box" size="0.1 0.101 0.102"/></body></worldbody></mujoco>'
    )
    qvel = np.float32(np.outer([100, 400, 560, 700, 1100], [0.48, 0.6, 0.64]))
    assert_close(step_errors(physics, model, {"qvel": qvel}), 1e-5)


@pytest.mark.filterwarnings("ignore:The mjx engine may differ")
@pytest.mark.parametrize(
    "xml",
    [
        arm('integrator="implicitfast"', 'range="-1 1"'),
        pytest.param(CAPSTAN, marks=pytest.mark.slow),
    ],
    ids=["implicitfast", "capstan"],
)
def test_mjx_gives_lapack_no_batch_to_deadlock_on(xml):
    physics = MujocoPhysics.from_xml_string(xml, "mjx")
    step = jax.vmap(lambda qpos: physics.with_data(qpos=qpos).step().data.qpos)
    lines = jax.jit(step).lower(jnp.zeros((37, 2))).as_text().splitlines()
    assert any("37x2x" in line for line in lines)
    assert not [line for line in lines if "@lapack" in line and "37x" in line]
