"""Each variable field on each engine: its effect against C MuJoCo, or its refusal."""

import re
from pathlib import Path

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from flax import struct

import jaxrl
from jaxrl import MujocoPhysics
from jaxrl.physics import override_checks
from jaxrl.physics.model import VARIABLE, VISUAL
from tests.physics.models import CRANE, arm, assert_same_data, drawn, mobile, rewritten, simulate
from tests.physics.test_constants import CAMERA, FLEX, FUSED, MJX, WRAP
from tests.toys import keys

MODEL = mujoco.MjModel.from_xml_string(CRANE)
START = {"qpos": [0.005, 0.05], "qvel": [-0.5, 1.0], "ctrl": [30.0, -0.5]}
PHYSICAL = [x for x in VARIABLE if x not in ("hfield_data", "light_pos", "pair_friction", *VISUAL)]
ENGINES = ["native", "fused", "mjx", "warp"]
TOLERANCE = dict.fromkeys(ENGINES, 1e-7) | {"warp": 1e-3}  # Warp has only float32

SIDE_SITE = WRAP.replace('<geom geom="pole"/>', '<geom geom="pole" sidesite="ball"/>')
SPOOL = """
<worldbody>
  <body pos="0 3 0"><joint/><geom name="drum" type="cylinder" size="0.1 0.1"/>
    <site name="anchor" pos="0.1 0 0"/>
  </body>
</worldbody>
<tendon>
  <spatial><site site="anchor"/><geom geom="drum" turns="1"/><site site="hook"/></spatial>
</tendon>
"""
GHOST_IN_WATER = """
<option density="1000"/>
<worldbody><body><joint/><geom size="0.1" pos="1 1 1"/><body/></body></worldbody>
"""
PAIR = """
<mujoco>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 1"/>
    <body pos="0 0 0.099">
      <joint type="slide" axis="1 0 0"/><joint type="slide"/>
      <geom name="puck" size="0.1" contype="0" conaffinity="0"/>
    </body>
  </worldbody>
  <contact><pair geom1="floor" geom2="puck"/></contact>
</mujoco>"""


@pytest.mark.parametrize("engine", ["native", "fused", MJX])
def test_each_field_has_its_effect(engine):
    """Every field is overridden, so that one program serves, but one at a time has new values."""
    usual = {x: getattr(MODEL.opt if x == "gravity" else MODEL, x) for x in PHYSICAL}
    changes = [drawn(MODEL, [name]) for name in PHYSICAL] + [{}, drawn(MODEL, PHYSICAL)]
    stacked = jax.tree.map(lambda *xs: np.stack(xs), *[usual | x for x in changes])
    with jax.enable_x64(engine != "warp"):
        physics = MujocoPhysics.from_model(MODEL, engine).with_data(**START)
        batch = jax.jit(jax.vmap(lambda x: physics.with_model(**x).step(4)))(stacked)
        batch = jax.tree.map(np.asarray, batch)
        for i, change in enumerate(changes):
            one = jax.tree.map(lambda x, i=i: x[i], batch)
            assert_same_data(one, simulate(rewritten(MODEL, change), 4, **START), TOLERANCE[engine])
            if change:
                with pytest.raises(AssertionError):
                    assert_same_data(one, simulate(MODEL, 4, **START), 2 * TOLERANCE[engine])


@pytest.mark.parametrize("engine", ["native", FUSED, MJX])
def test_the_friction_of_a_listed_pair(engine):
    model = mujoco.MjModel.from_xml_string(PAIR)
    change, start = {"pair_friction": 0.3 * model.pair_friction}, {"qvel": [1.0, 0.0]}
    physics = MujocoPhysics.from_model(model, engine).with_data(**start).with_model(**change)
    expected = simulate(rewritten(model, change), 4, **start)
    assert_same_data(physics.step(4), expected)
    assert not np.allclose(expected.qvel, simulate(model, 4, **start).qvel, 1e-2)


@pytest.mark.parametrize("name", ["body_mass", "body_inertia", "dof_armature", "wrap_prm"])
def test_that_comparison_would_fail_with_stale_constants(name):
    right, stale = (
        simulate(rewritten(MODEL, drawn(MODEL, [name]), set_const), 4, **START)
        for set_const in (True, False)
    )
    assert {"mjCNSTR_LIMIT_JOINT", "mjCNSTR_LIMIT_TENDON", "mjCNSTR_CONTACT_PYRAMIDAL"} <= {
        mujoco.mjtConstraint(kind).name for kind in simulate(MODEL, 0, **START).efc_type
    }
    assert np.abs(right.qvel - stale.qvel).max() > 1e-3


@pytest.mark.parametrize("name", PHYSICAL)
def test_native_drops_the_shortcuts_that_one_field_breaks(name):
    change = drawn(MODEL, [name])
    with jax.enable_x64():
        physics = MujocoPhysics.from_model(MODEL, "native").with_data(**START).with_model(**change)
        assert_same_data(physics.step(4), simulate(rewritten(MODEL, change), 4, **START), 1e-9)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The .* engine differs")
@pytest.mark.parametrize("engine", ["native", "fused", "mjx"])
def test_a_pulley_a_simple_body_and_a_mocap_body(engine):
    model = mujoco.MjModel.from_xml_string(re.sub("<(weld|connect).*", "", mobile(slider="")))
    fields = drawn(model, ["body_mass", "body_pos", "body_quat", "dof_armature", "wrap_prm"])
    fields["body_pos"][1] += 0.02
    with jax.enable_x64(engine != "warp"):
        physics = MujocoPhysics.from_model(model, engine).with_model(**fields).reset()
        expected = simulate(rewritten(model, fields), 3, qfrc_applied=1)
        assert_same_data(physics.with_data(qfrc_applied=1).step(3), expected, TOLERANCE[engine])


def test_a_mocap_body_is_reset_to_its_new_pose_and_quaternions_are_normalised():
    model = mujoco.MjModel.from_xml_string(mobile())
    pos, quat = drawn(model, ["body_pos", "body_quat"]).values()
    physics = MujocoPhysics.from_model(model, "native").with_model(body_pos=pos, body_quat=3 * quat)
    expected = simulate(rewritten(model, {"body_pos": pos, "body_quat": quat}), 0)
    assert_same_data(physics.reset(), expected)
    np.testing.assert_allclose(physics.model.body_quat, quat, 1e-6)


def test_a_static_body_may_move_its_centre_of_mass():
    xml = arm(extra='<worldbody><body pos="0 1 0"><geom size="0.1"/></body></worldbody>')
    physics = MujocoPhysics.from_xml_string(xml, "native")
    physics = physics.with_model(body_ipos=physics.model.body_ipos.at[3, 2].set(0.5)).forward()
    np.testing.assert_allclose(physics.data.xipos[3], [0, 1, 0.5])
    assert np.isfinite(physics.model.dof_invweight0).all()


@pytest.mark.parametrize("engine", [pytest.param("fused", marks=pytest.mark.slow), MJX])
def test_the_gradient_by_mass_includes_the_constants(engine):
    def speed(mass):
        return physics.with_model(body_mass=mass).step(4).data.qvel[0]

    def slopes(set_const):
        def nudged(h):
            model = rewritten(MODEL, {"body_mass": MODEL.body_mass + h}, set_const)
            return simulate(model, 4, **START).qvel[0]

        return [(nudged(h) - nudged(-h)) / 2e-5 for h in 1e-5 * np.eye(5)[3:]]

    physics = MujocoPhysics.from_model(MODEL, engine).with_data(**START)
    gradient = jax.grad(speed)(jnp.asarray(MODEL.body_mass))
    assert np.isfinite(gradient).all()
    np.testing.assert_allclose(gradient[3:], slopes(set_const=True), 5e-3)
    assert not np.allclose(gradient[3:], slopes(set_const=False), 5e-2)


class Drop(jaxrl.Task):
    """Episodes of one step, each with its own masses."""

    scale: jax.Array = struct.field(default=1.0)

    def initialize_episode(self, physics, key):
        scale = jax.random.uniform(key, minval=1, maxval=4)
        physics = physics.with_model(body_mass=scale * physics.model.body_mass)
        return self.replace(scale=scale), physics.with_data(**START)

    def before_step(self, action, physics):
        return self, physics

    def get_observation(self, physics):
        return {"qvel": physics.data.qvel}

    def get_reward(self, physics):
        return 0.0

    def action_spec(self, physics):
        return physics.action_spec()


@pytest.mark.parametrize("engine", ["native", FUSED, MJX])
def test_each_episode_draws_its_own_masses(engine, caplog):
    physics = MujocoPhysics.from_model(MODEL, engine)
    env = jaxrl.Environment(physics, Drop(), time_limit=0.02, n_sub_steps=4)
    caplog.set_level("INFO", "jaxrl")
    state, _ = jax.vmap(env.reset)(keys(3))
    scales, step = set(), jax.jit(jax.vmap(lambda state: env.step(state, jnp.zeros(2))))
    for _ in range(2):
        state, timestep = step(state)
        for scale, qvel in zip(
            state.task.scale.tolist(), timestep.observation["qvel"], strict=True
        ):
            model = rewritten(MODEL, {"body_mass": scale * MODEL.body_mass})
            np.testing.assert_allclose(qvel, simulate(model, 4, **START).qvel, atol=2e-4)
            scales.add(scale)
        state, _ = step(state)
    assert len(scales) == 6
    assert "XLA will run" not in caplog.text


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(
    ("xml", "name", "engines", "reason"),
    [
        (CRANE, "hfield_data", ENGINES[1:], "terrain"),
        (CRANE, "light_pos", [], ""),
        (PAIR, "geom_friction", ENGINES, "Vary pair_friction"),
        (mobile(slider=""), "body_ipos", ENGINES, r"\['slider'\].*simple="),
        (mobile(extra=CAMERA), "body_mass", ENGINES[1:], "cam_poscom0"),
        (mobile(extra=FLEX), "body_mass", ENGINES[1:], "flexedge_invweight0"),
        (mobile(extra=FLEX), "body_pos", ENGINES, "flex"),
        (mobile(extra=WRAP), "wrap_prm", ENGINES, "number of a site"),
        (mobile(extra=SPOOL), "site_pos", ENGINES, "spools"),
        (mobile(extra=SIDE_SITE), "geom_pos", ["fused", "mjx"], "side site"),
        (mobile(extra=WRAP), "geom_pos", [], ""),
        (mobile(extra=GHOST_IN_WATER), "body_mass", ["warp"], "fluid"),
    ],
    ids=lambda x: x if x in VARIABLE else "",
)
def test_refusals(engine, xml, name, engines, reason):
    model = mujoco.MjModel.from_xml_string(xml)
    if engine not in engines:
        assert override_checks.check_field(model, engine, name) is None
        return
    with pytest.raises(NotImplementedError, match=f"{engine} engine cannot vary {name}.*{reason}"):
        override_checks.check_field(model, engine, name)


def test_with_model_refuses_for_its_engine():
    with pytest.raises(NotImplementedError, match="fused engine cannot vary hfield_data"):
        MujocoPhysics.from_model(MODEL, "fused").with_model(hfield_data=0)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"body_mass": [0, 0, 0, 1, -1]}, r"body_mass must not be negative, which fails at \[4\]"),
        ({"body_mass": [0, 0, 0, 1, 0]}, "positive for a body that moves"),
        ({"body_inertia": 0}, "positive for a body that moves"),
        ({"body_inertia": np.tile([1, 1, 3], (5, 1))}, "sum of the other two"),
        ({"dof_damping": jnp.array([0, -1])}, "negative"),
        ({"gravity": [0, 0, np.nan]}, "finite"),
        ({"gravity": -9.81}, r"shape \(3,\), as a scalar .*model.opt.gravity.at"),
        ({"geom_friction": 0.5}, "scalar would set all 3 components"),
        ({"body_quat": 0}, "row of zeros"),
        ({"timestep": 1}, "timestep cannot vary"),
        ({"body_mas": 1}, "Did you mean 'body_mass'"),
    ],
)
def test_nonsense_raises_even_under_jit(fields, message):
    physics = MujocoPhysics.from_model(MODEL, "native")
    with pytest.raises(ValueError, match=message):
        jax.jit(lambda physics: physics.with_model(**fields))(physics)


def test_the_example_in_the_documentation():
    page = (Path(__file__).parents[2] / "docs/randomisation.md").read_text()
    names = {}
    exec(re.search("```python\n(.*?)```", page, re.DOTALL)[1], names)
    model = names["env"].physics.backend.model.mj
    masses, speeds = names["states"].physics.model.body_mass, names["states"].physics.data.qvel
    assert len(np.unique(masses[:, 1])) == len(masses)
    with pytest.raises(ValueError, match="batch of simulations"):
        jaxrl.Environment.reset(names["envs"], jax.random.key(0))
    for i in (0, -1):
        fields = {
            name: getattr(names["states"].physics.model, name)[i]
            for name in ("body_mass", "body_inertia", "dof_damping")
        }
        qpos = names["starts"].physics.data.qpos[i]
        expected = simulate(rewritten(model, fields), 1, qpos=qpos, ctrl=1).qvel
        np.testing.assert_allclose(speeds[i], expected, 1e-4, 1e-5)
