"""The constants that follow from overrides, against `mj_setConst`."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest
from mujoco import batch as mj_batch

from jaxrl import MujocoPhysics
from jaxrl.physics import constants
from jaxrl.physics.model import VARIABLE
from tests.physics.models import CRANE, assert_same_data, drawn, mobile, rewritten, simulate

pytestmark = pytest.mark.filterwarnings("ignore:The .* engine differs")

FUSED, MJX = (pytest.param(engine, marks=pytest.mark.exhaustive) for engine in ("fused", "mjx"))
SHORTCUTS = {"body_sameframe", "geom_sameframe", "site_sameframe", "bvh_aabb"}  # they are unused
CAMERA = '<sensor><framepos objtype="camera" objname="chase"/></sensor>'
ROTOR = '<actuator><motor joint="elbow" armature="0.3"/></actuator>'
WRAP = """
<worldbody><geom name="pole" size="0.1" pos="0.27 0 0.5" contype="0" conaffinity="0"/></worldbody>
<tendon><spatial><site site="hook"/><geom geom="pole"/><site site="hand"/></spatial></tendon>
"""
FLEX = """
<worldbody>
  <flexcomp name="chain" type="grid" count="3 1 1" dim="1" pos="0 2 0"><edge equality="true"/>
  </flexcomp>
</worldbody>
"""


def assert_same_model(ours, theirs, tolerance, besides=()):
    """Compares every array, whether or not jaxrl believes that it can change."""
    for name in set(theirs._all_fields) - SHORTCUTS - set(besides):
        if isinstance(expected := getattr(theirs, name), np.ndarray):
            np.testing.assert_allclose(
                getattr(ours, name), expected, tolerance, tolerance, err_msg=name
            )


def test_the_inputs_are_those_that_mujoco_lists():
    assert set(constants.INPUTS) == set(VARIABLE) & set(mujoco.MjModel._setconst_inputs)


@pytest.mark.parametrize(
    ("extra", "names"),
    [
        pytest.param("", constants.INPUTS, id="plain"),
        pytest.param(ROTOR, ["actuator_gear", "wrap_prm"], id="rotor"),
        pytest.param(WRAP, ["geom_pos", "geom_quat"], id="wrap"),
        pytest.param(FLEX, ["body_mass"], id="flex"),
    ],
)
def test_no_dependent_constant_is_missed(extra, names):
    model = mujoco.MjModel.from_xml_string(mobile(extra=extra))
    for name in names:
        after = rewritten(model, drawn(model, [name]))
        known = name, *constants.dependents(model, [name]), *constants.ON_REQUEST
        assert_same_model(model, after, 1e-12, besides=known)


@pytest.mark.parametrize("engine", ["native", FUSED, MJX])
def test_constants(engine):
    model = mujoco.MjModel.from_xml_string(mobile(slider=""))
    fields = drawn(model, [name for name in constants.INPUTS if name != "body_ipos"])
    with jax.enable_x64(engine != "warp"):
        physics = MujocoPhysics.from_model(model, engine).with_model(**fields)
        assert_same_model(
            physics.model, rewritten(model, fields), 1e-5 if engine == "warp" else 1e-11
        )


def test_overrides_may_come_in_any_order_and_again():
    model = mujoco.MjModel.from_xml_string(mobile(extra=ROTOR))
    names = ["body_mass", "actuator_gear", "site_pos", "body_ipos"]
    fields, physics = drawn(model, names), MujocoPhysics.from_model(model, "native")
    forwards, backwards = physics, physics.with_model(**drawn(model, names, seed=1))
    for first, last in zip(names, reversed(names), strict=True):
        forwards = forwards.with_model(**{first: fields[first]})
        backwards = backwards.with_model(**{last: fields[last]})
    assert jax.tree.structure(forwards) == jax.tree.structure(backwards)
    assert_same_model(forwards.model, rewritten(model, fields), 1e-5)
    assert_same_model(backwards.model, rewritten(model, fields), 1e-5)


def test_a_batch_takes_overrides_outside_vmap():
    model = mujoco.MjModel.from_xml_string(CRANE)
    batch = jax.vmap(lambda _: MujocoPhysics.from_model(model, "native"))(jnp.arange(2))
    masses = np.outer([1, 3], model.body_mass)
    expected = [rewritten(model, {"body_mass": x}).dof_invweight0 for x in masses]
    actual = batch.with_model(body_mass=masses).model.dof_invweight0
    np.testing.assert_allclose(actual, expected, 1e-5)


@pytest.mark.parametrize("extra", [CAMERA, FLEX], ids=["camera", "flex"])
def test_native_steps_with_the_constants_that_only_it_has(extra):
    model = mujoco.MjModel.from_xml_string(mobile(extra=extra))
    fields, qvel = drawn(model, ["body_mass"]), np.linspace(-1, 1, model.nv)
    with jax.enable_x64():
        physics = MujocoPhysics.from_model(model, "native").with_model(**fields)
        expected = simulate(rewritten(model, fields), 3, qvel=qvel)
        assert_same_data(physics.with_data(qvel=qvel).step(3), expected, 1e-9)


def test_constants_are_computed_only_when_their_inputs_are_set(monkeypatch):
    calls, set_const = [], mj_batch.Batch.set_const
    monkeypatch.setattr(mj_batch.Batch, "set_const", lambda *x: calls.append(set_const(*x)))
    physics = MujocoPhysics.from_xml_string(CRANE, "native")
    moved = physics.with_model(geom_pos=0, site_pos=0, light_pos=0)
    assert len(jax.tree.leaves(moved)) == len(jax.tree.leaves(physics)) + 3
    jax.block_until_ready(moved.with_model(dof_armature=1).with_model(geom_pos=0).step().step())
    assert len(calls) == 1
