"""Reading and setting fields, against dm_control's `Physics`."""

import copy
import pickle

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from dm_control import mujoco as reference

from jaxrl import MujocoPhysics, suite, wrappers
from tests.physics.models import HOPPER
from tests.toys import assert_trees_equal

XML = HOPPER.replace('name="lift" type="slide" axis="0 0 1"', 'name="lift" type="free"')


@pytest.fixture(scope="module")
def physics():
    ours = MujocoPhysics.from_xml_string(XML, engine="native")
    return ours.with_data(qvel=jnp.arange(7.0), ctrl=[1, 2]).step(3)


@pytest.fixture(scope="module")
def theirs():
    physics = reference.Physics.from_xml_string(XML)
    with physics.reset_context():
        physics.data.qvel[:] = np.arange(7.0)
    physics.set_control([1, 2])
    physics.step(3)
    return physics


@pytest.mark.parametrize(
    ("part", "field", "key"),
    [
        ("data", "xpos", "leg"),
        ("data", "xpos", ("torso", "z")),
        ("data", "xpos", (["leg", "torso"], "x")),
        ("data", "xpos", ([["leg"], ["torso"]], ["x", "z"])),
        ("data", "xmat", (slice(2, None), ["zz", "xz"])),
        ("data", "xquat", (-1, "qy")),
        ("data", "qpos", "lift"),
        ("data", "qpos", "hip"),
        ("data", "qvel", ["hip", "lift"]),
        ("data", "act", "swing"),
        ("data", "ctrl", "swing"),
        ("data", "actuator_force", "push"),
        ("data", "sensordata", "shake"),
        ("data", "mocap_pos", ("marker", "y")),
        ("data", "subtree_com", ("torso", "z")),
        ("data", "site_xpos", "foot"),
        ("data", "geom_xmat", ("leg", "zx")),
        ("model", "body_mass", "leg"),
        ("model", "geom_size", ("leg", 1)),
        ("model", "geom_pos", ("leg", "z")),
        ("model", "jnt_range", "hip"),
        ("model", "dof_damping", "hip"),
        ("model", "actuator_gear", ("push", 0)),
    ],
)
def test_named_access(physics, theirs, part, field, key):
    actual, expected = (getattr(getattr(p.named, part), field)[key] for p in (physics, theirs))
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def test_the_action_spec(physics, theirs):
    ours, expected = physics.action_spec(), reference.action_spec(theirs)
    np.testing.assert_allclose([ours.minimum, ours.maximum], [expected.minimum, expected.maximum])


def test_setting_by_name_and_reading_a_batch(physics):
    def bend(angle):
        return physics.with_data(qpos=physics.named.data.qpos.at["hip"].set(angle))

    batch = jax.vmap(bend)(jnp.arange(3.0))
    assert batch.named.data.xpos[..., "z"].shape == (3, 4)
    assert batch.named.data.qpos["hip"].tolist() == [[0], [1], [2]]
    assert (batch.named.data.xpos["leg", "z"] == physics.data.xpos[3, 2]).all()  # stale


def test_only_the_first_override_of_a_field_adds_a_leaf(physics):
    once = physics.with_model(dof_damping=1.0)
    assert len(jax.tree.leaves(once)) == len(jax.tree.leaves(physics)) + 1
    assert jax.tree.structure(once.with_model(dof_damping=2.0)) == jax.tree.structure(once)
    assert once.reset().named.model.dof_damping["hip"] == 1


@pytest.mark.parametrize("engine", ["native", "fused"])
def test_an_environment_and_its_state_survive_pickling_and_copying(engine):
    env = wrappers.repeat_action(suite.load("pendulum", "swingup", engine), 2)
    state, _ = env.reset(jax.random.key(0))
    expected = env.step(state, jnp.ones(1))
    for twin, start in (pickle.loads(pickle.dumps((env, state))), copy.deepcopy((env, state))):
        assert_trees_equal(twin.step(start, jnp.ones(1)), expected)


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda p: p.named.data.xpos["torzo"], KeyError, "Did you mean 'torso'"),
        (lambda p: p.named.data.qpos.__setitem__("hip", 1), TypeError, "with_data"),
        (lambda p: p.with_data(xpos=0), ValueError, "xpos is derived"),
        (lambda p: p.named.model.body_mas, AttributeError, "Did you mean 'body_mass'"),
        (lambda p: p.model.gravity, AttributeError, "Did you mean 'opt.gravity'"),
        (lambda p: p.from_model(mujoco.MjSpec()), TypeError, r"not MjSpec.*compile\(\)"),
        (lambda p: p.with_data(qposs=0), ValueError, "Did you mean 'qpos'"),
        (lambda p: p.with_data(qpos=jnp.zeros(3)), ValueError, r"qpos must have shape \(8,\)"),
        (lambda p: p.with_model(jnt_type=0), ValueError, "jnt_type cannot vary"),
        (lambda p: p.model.geom_size.fill(0), ValueError, "read-only"),
        (lambda p: setattr(p.model.opt, "timestep", 1), AttributeError, "with_model"),
    ],
)
def test_mistakes_are_named(physics, mistake, error, message):
    with pytest.raises(error, match=message):
        mistake(physics)
