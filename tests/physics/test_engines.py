"""Every engine against C MuJoCo, called directly."""

import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jaxrl
from jaxrl import MujocoPhysics
from jaxrl.physics import native
from tests.physics.models import (
    CAPSTAN,
    HOPPER,
    SKITTLE,
    TENDON,
    TUMBLER,
    arm,
    assert_same_data,
    simulate,
)
from tests.toys import assert_trees_equal, is_finite, keys

MJX = pytest.param("mjx", marks=pytest.mark.slow)  # it runs the same function as `fused`
engines = pytest.mark.parametrize("engine", ["native", "fused", MJX])
MODEL = mujoco.MjModel.from_xml_string(HOPPER)
ELLIPTIC = '<option cone="elliptic" impratio="3"/><default><geom condim="6"/></default>'
NUDGES = 1e-6 * np.eye(2), -1e-6 * np.eye(2)
START = {
    "time": 1.5,
    "qpos": [0.0, 0.1],
    "qvel": [-0.5, 1.0],
    "act": [0.3],
    "ctrl": [3.0, -0.5],
    "qfrc_applied": [-2.0, 0.1],
    "xfrc_applied": np.arange(24).reshape(4, 6) / 20,
    "mocap_pos": [[1.0, 2.0, 3.0]],
    "mocap_quat": [[0.6, 0.0, 0.8, 0.0]],
}


@functools.cache
def hopper(engine):
    return MujocoPhysics.from_model(MODEL, engine).with_data(**START)


@engines
@pytest.mark.parametrize("legacy", [True, False])
def test_step(engine, legacy):
    expected = simulate(MODEL, 3, legacy, **START)
    assert expected.ncon == 1
    assert expected.sensor("touch").data > 0
    assert hopper(engine).engine == engine
    assert_same_data(hopper(engine).replace(legacy_step=legacy).step(3), expected)


@engines
def test_forward_has_actuation_and_after_reset_has_none(engine):
    assert_same_data(hopper(engine).forward(), simulate(MODEL, 0, **START))
    idle = mujoco.MjModel.from_xml_string(HOPPER)
    idle.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION
    assert_same_data(hopper(engine).forward().after_reset(), simulate(idle, 0, **START))
    assert_same_data(hopper(engine).reset(), simulate(idle, 0))


@engines
def test_overrides_match_a_model_compiled_with_them(engine):
    spec = mujoco.MjSpec.from_string(HOPPER)
    spec.compiler.inertiafromgeom = False
    for body in spec.bodies[2:]:  # moving a geom must not move its body's mass
        compiled = MODEL.body(body.name)
        body.mass, body.inertia, body.ipos = compiled.mass[0], compiled.inertia, compiled.ipos
        body.explicitinertial = True
    spec.option.gravity = [1, 0, -5]
    spec.geom("floor").pos, spec.geom("torso").pos = [0, 0, 0.004], [0.1, 0, 0]
    spec.geom("leg").friction, spec.geom("torso").quat = [0.2, 0, 0], [0, 1, 0, 0]
    spec.site("flag").pos, spec.site("foot").quat = [0, 0, 1], [0, 0, 1, 0]
    spec.actuator("push").gear[0] = 9
    changed = spec.compile()
    changed.dof_damping[:], changed.jnt_stiffness[:] = [3, 1], [20, 5]

    names = "actuator_gear dof_damping geom_friction geom_pos geom_quat jnt_stiffness site_pos"
    fields = {name: getattr(changed, name) for name in names.split()}
    fields["site_quat"] = 2 * changed.site_quat
    physics = hopper(engine).with_model(**fields, gravity=changed.opt.gravity)
    np.testing.assert_allclose(physics.model.opt.gravity, [1, 0, -5])
    assert_same_data(physics.step(3), simulate(changed, 3, **START))


@pytest.mark.parametrize("engine", ["native", "fused"])
def test_nested_vmap_over_states_and_models(engine):
    def fall(gravity, height):
        physics = MujocoPhysics.from_xml_string(arm(), engine=engine).with_model(gravity=gravity)
        return physics.with_data(qpos=height).step(4).data.qvel

    gravities, poses = np.outer([1, 2, 3], [0, 0, -3.0]), np.linspace([0, 0], [1, 2], 19)
    actual = jax.jit(jax.vmap(jax.vmap(fall, (None, 0)), (0, None)))(gravities, poses)
    model = mujoco.MjModel.from_xml_string(arm())
    for i, j in np.ndindex(3, 19):
        model.opt.gravity = gravities[i]
        np.testing.assert_allclose(actual[i, j], simulate(model, 4, qpos=poses[j]).qvel, atol=1e-5)


@pytest.mark.parametrize(
    "xml",
    [
        arm('integrator="RK4"', 'range="-1 1"'),
        arm('integrator="implicitfast"'),
        arm(joint='frictionloss="0.5"'),
        arm(extra='<equality><joint joint1="elbow" joint2="shoulder"/></equality>'),
        arm(extra=TENDON),
        SKITTLE,
        SKITTLE.replace("<worldbody>", ELLIPTIC + "<worldbody>"),
    ],
    ids=["runge-kutta", "implicit", "friction loss", "equality", "tendon", "skittle", "elliptic"],
)
def test_other_integrators_and_constraints(xml):
    model = mujoco.MjModel.from_xml_string(xml)
    qvel = np.linspace(1, -0.5, model.nv)
    physics = MujocoPhysics.from_model(model, "fused").with_data(qvel=qvel)
    assert_same_data(physics.step(5), simulate(model, 5, qvel=qvel))


@pytest.mark.parametrize("legacy", [True, False])
def test_runge_kutta_with_rotations_and_activations(legacy):
    model = mujoco.MjModel.from_xml_string(TUMBLER)
    start = {"qvel": [1, 0, 0, 3, -4, 2, 9, 5, -7], "ctrl": [2.0], "act": [0.1]}
    with jax.enable_x64():
        physics = MujocoPhysics.from_model(model, "fused").with_data(**start)
        physics = physics.replace(legacy_step=legacy).step(3)
        assert_same_data(physics, simulate(model, 3, legacy, **start), tolerance=1e-9)


@pytest.mark.parametrize("engine", ["native", "fused"])
def test_float64(engine):
    with jax.enable_x64():
        physics = MujocoPhysics.from_model(MODEL, engine).with_data(**START).step(3)
        assert physics.data.qpos.dtype == physics.action_spec().dtype == np.float64
    assert_same_data(physics, simulate(MODEL, 3, **START), tolerance=1e-9)


@engines
def test_divergence_stays_in_its_lane_and_leaves_no_log(engine, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    env = jaxrl.suite.load("pendulum", "swingup", engine)
    start, _ = jax.vmap(env.reset)(keys(5))
    push = jnp.array([0, 1e15, np.nan, 0, 0])[:, None]
    broken = start.replace(physics=start.physics.with_data(qfrc_applied=push))
    step, actions = jax.vmap(env.step), jnp.zeros((5, 1))
    state, timestep = step(broken, actions.at[3].set(np.inf))

    assert state.diverged.tolist() == timestep.last().tolist() == [False, True, True, True, False]
    assert is_finite((timestep, state.physics.data.qpos))
    assert_trees_equal(*jax.tree.map(lambda x: x[::4], (timestep, step(start, actions)[1])))
    assert not step(step(state, actions)[0], actions)[0].diverged.any()
    assert not list(tmp_path.iterdir())
    assert "WARNING" not in "".join(capfd.readouterr())


def test_native_from_many_threads():
    @jax.vmap
    def step(angle):
        return hopper("native").with_data(qpos=angle * jnp.array([0, 1])).step(20).data.qpos

    batches = [np.linspace(-0.01 * size, 0.3, size, dtype=np.float32) for size in (3, 17, 40)] * 8
    step = jax.jit(step)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda angles: np.asarray(step(angles)), batches))
    for angles, result in zip(batches, results, strict=True):
        np.testing.assert_array_equal(result, step(angles))


def test_native_as_an_accelerator_calls_it(monkeypatch):
    monkeypatch.setattr(
        native.jax.lax, "platform_dependent", lambda *args, cpu, default: default(*args)
    )
    batch = jax.vmap(lambda _: hopper("native").step(7))(jnp.arange(2))
    assert_same_data(jax.tree.map(lambda x: x[1], batch), simulate(MODEL, 7, **START))


@pytest.mark.parametrize("engine", ["fused", MJX])
def test_gradients_through_constraints(engine):
    xml = arm(joint='range="-1 1"')
    physics, model = (
        MujocoPhysics.from_xml_string(xml, engine),
        mujoco.MjModel.from_xml_string(xml),
    )
    qpos = np.array([0.03, 0.2])  # beyond the limit
    actual = jax.jacrev(lambda q: physics.with_data(qpos=q).step(2).data.qvel)(qpos)
    ahead, behind = ([simulate(model, 2, qpos=qpos + h).qvel for h in d] for d in NUDGES)
    np.testing.assert_allclose(actual.T, np.subtract(ahead, behind) / 2e-6, rtol=1e-2, atol=1e-3)


@pytest.mark.parametrize("engine", ["native"])
def test_an_engine_without_derivatives_says_which_has_them(engine):
    with pytest.raises(NotImplementedError, match="engine='fused' or engine='mjx'"):
        jax.grad(lambda q: hopper(engine).with_data(qpos=q).step().data.qvel[0])(jnp.zeros(2))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The .* engine may differ")
@pytest.mark.parametrize("cone", ["pyramidal", "elliptic"])
def test_capstan_friction_beside_a_contact(cone):
    floor = f'<option cone="{cone}"/><worldbody><geom type="plane" size="1 1 1" pos="0 0 -0.029"/>'
    model = mujoco.MjModel.from_xml_string(CAPSTAN.replace("<worldbody>", floor, 1))
    expected = simulate(model, 2, qvel=[3, 1])
    assert expected.ncon
    physics = MujocoPhysics.from_model(model, "fused").with_data(qvel=[3, 1]).step(2)
    for name in ("qvel", "qfrc_constraint"):
        np.testing.assert_allclose(getattr(physics.data, name), getattr(expected, name), 1e-3)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The .* engine may differ")
@pytest.mark.parametrize("engine", ["fused", "mjx"])
def test_a_model_without_reverse_mode_says_which_mode_it_has(engine):
    xml = CAPSTAN
    physics = MujocoPhysics.from_xml_string(xml, engine)

    def speed(qpos):
        return physics.with_data(qpos=qpos, qvel=1).step().data.qvel[0]

    with pytest.raises(NotImplementedError, match=r"only forward mode: use `jax\.jvp`"):
        jax.grad(speed)(jnp.ones(2))
    if engine == "fused":
        model = mujoco.MjModel.from_xml_string(xml)
        ends = [[simulate(model, 1, qpos=1 + h, qvel=1).qvel[0] for h in d] for d in NUDGES]
        np.testing.assert_allclose(jax.jacfwd(speed)(jnp.ones(2)), np.subtract(*ends) / 2e-6, 1e-2)


@engines
def test_derived_fields_are_stale_until_forward(engine):
    fresh = hopper(engine).forward()
    moved = fresh.with_data(qpos=[1.0, 0.0]).with_model(site_pos=0)
    np.testing.assert_allclose(moved.data.site_xpos, fresh.data.site_xpos, atol=1e-6)
    assert moved.data.ncon == 1
    assert jax.tree.structure(moved) == jax.tree.structure(jax.eval_shape(type(moved).step, moved))
