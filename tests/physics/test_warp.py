"""The warp engine against C MuJoCo and dm_control. What runs Warp's kernels is slow."""

import importlib.util
import sys

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jaxrl
from benchmarks import parity
from jaxrl import MujocoPhysics
from tests.physics import test_constants, test_overrides
from tests.physics import test_engines as battery
from tests.physics.models import SKITTLE, arm, assert_same_data, simulate
from tests.test_package import run_python
from tests.toys import keys

# Three balls on one body, which touch the floor one after another as it sinks.
BALLS = """
<mujoco>
  <size {size}/>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 0.1"/>
    <body pos="0 0 0.11"><joint type="slide" axis="0 0 -1"/><joint axis="0 1 0"/>
      <geom name="low" size="0.1"/>
      <geom size="0.08" pos="0.3 0 0"/>
      <geom name="high" size="0.06" pos="-0.3 0 0"/>
    </body>
  </worldbody>
  <sensor><distance geom1="floor" geom2="high" cutoff="1"/></sensor>
</mujoco>
"""
DEPTHS = np.outer([0, 0.02, 0.04, 0.06], [1, 0])  # with 0, 1, 2 and 3 contacts


def runs_warp(test):
    missing = importlib.util.find_spec("warp") is None
    return pytest.mark.slow(pytest.mark.skipif(missing, reason="needs jaxrl[warp]")(test))


def sink(size, depths, act=MujocoPhysics.forward):
    physics = MujocoPhysics.from_xml_string(BALLS.format(size=size), "warp")
    return jax.vmap(lambda qpos: act(physics.with_data(qpos=qpos)))(depths)


def test_without_warp_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "warp", None)
    with pytest.raises(NotImplementedError, match=r'pip install "mujoco-mjx\[warp\]"'):
        MujocoPhysics.from_xml_string(arm('gravity="0 0 -1.5"'), "warp")


def test_float64_is_refused():
    with jax.enable_x64(), pytest.raises(NotImplementedError, match="float32 only"):
        MujocoPhysics.from_xml_string(arm(), "warp")


@runs_warp
@pytest.mark.parametrize("legacy", [True, False])
def test_step(legacy):
    battery.test_step("warp", legacy)


@runs_warp
@pytest.mark.parametrize(
    "check",
    [
        battery.test_forward_has_actuation_and_after_reset_has_none,
        battery.test_overrides_match_a_model_compiled_with_them,
        battery.test_nested_vmap_over_states_and_models,
        test_constants.test_constants,
        pytest.param(test_overrides.test_each_field_has_its_effect, marks=pytest.mark.exhaustive),
        test_overrides.test_the_friction_of_a_listed_pair,
        pytest.param(
            test_overrides.test_a_pulley_a_simple_body_and_a_mocap_body,
            marks=pytest.mark.exhaustive,
        ),
        battery.test_an_engine_without_derivatives_says_which_has_them,
    ],
)
def test_like_the_other_engines(check):
    check("warp")


@runs_warp
def test_divergence(tmp_path, monkeypatch, capfd):
    battery.test_divergence_stays_in_its_lane_and_leaves_no_log(
        "warp", tmp_path, monkeypatch, capfd
    )


@runs_warp
def test_nothing_is_printed_to_standard_output(tmp_path):
    code = f"import jaxrl; jaxrl.MujocoPhysics.from_xml_string({arm()!r}, 'warp').step()"
    lines = run_python(code + ".data.qpos.block_until_ready()", tmp_path).splitlines()
    # Without a driver, Warp's C++ library says so on standard error.
    assert [line for line in lines if "CUDA driver" not in line] == []


@runs_warp
@pytest.mark.parametrize(
    ("xml", "difference"),
    [
        (SKITTLE.replace("0.3", "0.001"), "friction"),
        (SKITTLE.replace("capsule", "cylinder"), "plane-cylinder"),
    ],
    ids=["friction", "shapes"],
)
def test_known_differences_warn(xml, difference):
    with pytest.warns(UserWarning, match=f"warp engine may differ .*{difference}"):
        MujocoPhysics.from_xml_string(xml, "warp")


@runs_warp
@pytest.mark.filterwarnings("error:The warp engine may differ")
@pytest.mark.parametrize(
    "xml",
    [
        arm(extra='<equality><connect body1="lower" anchor="0.3 0 0"/></equality>'),
        arm(joint='range="-10 10" margin="1"'),
        SKITTLE.replace("<worldbody>", '<option integrator="implicitfast"/><worldbody>'),
        arm(extra='<sensor><e_potential/><clock/><subtreelinvel body="upper"/></sensor>'),
    ],
    ids=["connect", "margins", "implicit", "sensor types beyond 31"],
)
def test_other_models_agree_without_a_warning(xml):
    model = mujoco.MjModel.from_xml_string(xml)
    qvel = np.linspace(1, -0.5, model.nv)
    physics = MujocoPhysics.from_model(model, "warp").with_data(qvel=qvel)
    assert_same_data(physics.step(5), simulate(model, 5, qvel=qvel))


@runs_warp
def test_each_episode_draws_its_own_masses(caplog):
    test_overrides.test_each_episode_draws_its_own_masses("warp", caplog)


@runs_warp
def test_overrides_of_a_fixed_geom_and_of_fields_that_were_zero():
    xml = BALLS.format(size="")
    tilted = xml.replace('size="1 1 0.1"', 'size="1 1 0.1" pos="0 0 0.02" euler="0 3 0"')
    model = mujoco.MjModel.from_xml_string(tilted.replace("<joint", '<joint damping="90"'))
    model.jnt_stiffness[:] = 50
    names = ("geom_pos", "geom_quat", "dof_damping", "jnt_stiffness")
    physics = MujocoPhysics.from_xml_string(xml, "warp").with_data(qpos=[0, 0.01], qvel=[1, 1])
    physics = physics.with_model(**{name: getattr(model, name) for name in names})
    assert_same_data(physics.step(3), simulate(model, 3, qpos=[0, 0.01], qvel=[1, 1]))


@runs_warp
@pytest.mark.parametrize("copies", [1, 600])
def test_each_member_of_a_batch_counts_its_own_contacts(copies):
    model = mujoco.MjModel.from_xml_string(BALLS.format(size=""))
    expected = [simulate(model, 0, qpos=qpos).ncon for qpos in DEPTHS]
    physics = sink("", np.tile(DEPTHS, (copies, 1)))
    assert physics.data.ncon.tolist() == expected * copies == [0, 1, 2, 3] * copies
    assert not physics.check_divergence().any()


@runs_warp
@pytest.mark.parametrize("act", [MujocoPhysics.forward, MujocoPhysics.step])
def test_overflow_is_divergence(act):
    assert sink('njmax="8"', DEPTHS, act).check_divergence().tolist() == [False] * 3 + [True]
    crowd = np.tile(DEPTHS[3], (600, 1))
    assert sink('nconmax="1" njmax="12"', crowd, act).check_divergence().all()
    assert not sink('nconmax="1" njmax="12"', crowd[:4], act).check_divergence().any()


@runs_warp
def test_a_diverged_member_does_not_flood_the_contacts_of_the_others():
    physics = sink("", np.vstack([DEPTHS, [np.nan, np.nan]]), MujocoPhysics.step)
    assert physics.check_divergence().tolist() == [False] * 4 + [True]


@runs_warp
def test_episodes_restart_inside_scan_and_vmap():
    def run(engine):
        env = jaxrl.suite.load("walker", "walk", engine).replace(time_limit=0.05)

        def episodes(key):
            return jax.lax.scan(env.step, env.reset(key)[0], jnp.full((5, 6), 0.3))[1]

        return jax.jit(jax.vmap(episodes))(keys(3))

    actual, expected = run("warp"), run("native")
    assert actual.step_type.tolist() == [[1, 2, 0, 1, 2]] * 3
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-2, 1e-2), actual, expected)


@runs_warp
@pytest.mark.parametrize(
    "name",
    [
        "walker-walk",
        *(
            pytest.param(name, marks=pytest.mark.exhaustive)
            for name in ("pendulum-swingup", "cartpole-swingup", "cheetah-run", "humanoid-walk")
        ),
    ],
)
def test_one_control_step(name):
    task = name.split("-")
    errors = parity.errors(jaxrl.suite.load(*task, "warp"), parity.record(*task))
    assert parity.passes("warp", errors), np.percentile(errors, [50, 99, 100])
