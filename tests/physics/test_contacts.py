"""Contacts between two shapes in random poses, against C MuJoCo's."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

from jaxrl import MujocoPhysics
from jaxrl.fuse import fuse
from jaxrl.physics import colliders, features
from jaxrl.physics.collision.geometry import Geom
from tests.physics import pair_models
from tests.physics.models import assert_same_data, simulate

EXACT = '<option ccd_tolerance="1e-10" ccd_iterations="500"/>'  # by default C stops at 1e-6
QUICK = [
    "capsule-capsule",
    "capsule-box",
    "box-box",
    "cylinder-box",
    "plane-cylinder",
    "hfield-sphere",
]
SEARCHED = ["capsule-cylinder", "capsule-ellipsoid", "cylinder-cylinder", "cylinder-box"]
SEARCHED += [x for x in pair_models.PAIRS if x.startswith("ellipsoid")]

# The share of poses in which the contacts may be others. Where a cap lies on a side, C MuJoCo keeps
# four of many corners, and often as good a four are kept here. The rest are deep or on a seam.
OTHERS = dict.fromkeys(["cylinder-cylinder", "cylinder-box"], 0.06)
OTHERS |= {"ellipsoid-box": 0.01, "hfield-sphere": 0.01}


def pairs(names):
    return [pytest.param(x, marks=() if x in QUICK else pytest.mark.slow) for x in names]


def collider(model):
    """From the geoms' positions and axes to their touches."""
    (routine,) = colliders.routines(model, np.array([[0, 1]]))

    def collide(centres, axes):
        geoms = (Geom(centres[i], axes[i], jnp.asarray(model.geom_size[i])) for i in (0, 1))
        return routine.of_pair(*geoms, jnp.asarray(model.geom_margin.sum()))

    return collide


def frames(rows):
    centres, axes = (
        np.array([getattr(x, name) for x in rows]) for name in ("geom_xpos", "geom_xmat")
    )
    return centres, axes.reshape(-1, 2, 3, 3)


def errors(model, qpos):
    """For each pose, the largest in distance, position and frame, or 1 if the counts differ."""
    rows = [simulate(model, 0, qpos=x) for x in qpos]
    touches = jax.device_get(jax.jit(jax.vmap(fuse(collider(model))))(*frames(rows)))
    for data, (dist, pos, normal, tangent) in zip(rows, zip(*touches, strict=True), strict=True):
        found, theirs = dist < model.geom_margin.sum(), data.contact
        if found.sum() != data.ncon:
            yield 1
            continue
        ours = np.column_stack([dist, pos, normal, tangent])[found]
        expected = np.column_stack([theirs.dist, theirs.pos, theirs.frame[:, :6]])
        yield np.abs(ours[:, None] - expected[None]).max(axis=-1).min(axis=0).max()


@pytest.mark.parametrize("pair", pairs(pair_models.PAIRS))
def test_count_depth_position_and_frame(pair):
    model = pair_models.model(pair, EXACT)
    found = np.array([*errors(model, pair_models.poses(model, 300))])
    is_searched = pair in (*SEARCHED, "hfield-sphere", "sphere-ellipsoid")
    assert np.mean(found > (3e-3 if is_searched else 1e-5)) <= OTHERS.get(pair, 0)
    assert np.median(found) < (1e-4 if is_searched else 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("pair", ["sphere-cylinder", "sphere-box", "capsule-box", "box-box"])
def test_however_deep(pair):
    model = pair_models.model(pair)
    with jax.enable_x64():
        assert max(errors(model, pair_models.poses(model, 200, deepest=1))) < 1e-9


@pytest.mark.slow
def test_a_ball_that_has_sunk_into_a_terrain():
    model = pair_models.model("hfield-sphere")
    model.hfield_size[0, 3] = 1  # so that the top is always the nearer way out
    qpos = pair_models.poses(model, 600, deepest=0.1)
    found = np.array([*errors(model, qpos)])
    assert np.mean(qpos[:, 2] < 0) > 0.1
    assert np.mean(found > 0.03) < 0.01


@pytest.mark.slow
@pytest.mark.parametrize("pair", [*SEARCHED, "capsule-box", "box-box", "hfield-sphere"])
def test_derivatives_are_those_of_the_touches(pair):
    model, rng = pair_models.model(pair), np.random.default_rng(0)
    qpos, collide = pair_models.poses(model, 90), collider(model)
    centres, axes = frames([simulate(model, 0, qpos=x) for x in qpos])
    moves, spins = rng.normal(size=(2, *centres.shape))

    def touch(t, centres, axes, moves, spins):
        turned = axes + t * jnp.cross(spins[..., None], axes, axis=1)
        found = collide(centres + t * moves / 10, turned)
        exists = found.dist < model.geom_margin.sum()
        return (jnp.column_stack(found[:3]) * exists[:, None]).sum(axis=0)

    with jax.enable_x64():
        batch = jax.vmap(fuse(touch), (None, 0, 0, 0, 0))
        ahead, behind = (batch(t, centres, axes, moves, spins) for t in (1e-6, -1e-6))
        slopes = jax.vmap(jax.jacrev(fuse(touch)), (None, 0, 0, 0, 0))(
            0.0, centres, axes, moves, spins
        )
    expected = (np.array(ahead) - np.array(behind)) / 2e-6
    assert np.isfinite(np.array(slopes)).all()
    assert np.mean(np.isclose(np.array(slopes), expected, 1e-2, 1e-2).all(axis=1)) > 0.9


RESTING = """
<mujoco>
  <option cone="{cone}"/>
  <worldbody>
    <geom type="plane" size="1 1 1"/>
    <body pos="0 0 0.099"><freejoint/><geom type="box" size="0.1 0.1 0.1"/></body>
    <body pos="0 0 0.297"><freejoint/><geom type="box" size="0.1 0.1 0.1"/></body>
    <body pos="0.01 0.02 0.446"><freejoint/><geom type="cylinder" size="0.04 0.05"/></body>
  </worldbody>
</mujoco>
"""


@pytest.mark.slow
@pytest.mark.parametrize("cone", ["pyramidal", "elliptic"])
def test_a_tower_of_equal_boxes_and_a_cylinder_stands(cone):
    model = mujoco.MjModel.from_xml_string(RESTING.format(cone=cone))
    physics, expected = MujocoPhysics.from_model(model).step(1000), simulate(model, 1000)
    assert (physics.engine, physics.data.ncon, expected.ncon) == ("fused", 12, 12)
    np.testing.assert_allclose(physics.data.qpos, expected.qpos, atol=3e-4)
    np.testing.assert_allclose(physics.data.cfrc_ext, expected.cfrc_ext, atol=0.02)


MESH = """
<mujoco>
  <asset><mesh name="wedge" vertex="0 0 0  .1 0 0  0 .1 0  0 0 .1"/></asset>
  <worldbody>
    <geom name="floor" type="{floor}" size="1 1 0.001"/>
    <body name="foot" pos="0 0 0.003" euler="30 -20 0">
      <freejoint/><geom type="mesh" mesh="wedge"/>
    </body>
  </worldbody>
</mujoco>
"""


def test_a_refusal_names_the_geoms_and_a_remedy():
    words = r"cylinder-mesh contacts \(geom 'floor' and geom 1 of body 'foot'\)"
    with pytest.raises(NotImplementedError, match=f'{words}.*contype="0"'):
        MujocoPhysics.from_xml_string(MESH.format(floor="cylinder"), "fused")


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["fused", "mjx"])
def test_a_mesh_collides_through_mjx_if_the_engine_is_named(engine):
    model = mujoco.MjModel.from_xml_string(MESH.format(floor="plane").replace("0.003", "-0.001"))
    assert features.unverified(model) == [
        "plane-mesh contacts (geom 'floor' and geom 1 of body 'foot')"
    ]
    with pytest.warns(UserWarning, match="plane-mesh"):
        physics = MujocoPhysics.from_model(model, engine)
    expected = simulate(model, 3)
    assert expected.ncon == 1
    assert_same_data(physics.step(3), expected)


def test_parallel_cylinders_touch_in_the_middle_of_their_overlap():
    model = mujoco.MjModel.from_xml_string("""
    <mujoco><worldbody>
      <geom type="cylinder" size="0.05 0.2" euler="90 0 0"/>
      <body pos="0 0.1 0.099">
        <freejoint/><geom type="cylinder" size="0.05 0.2" euler="90 0 0"/>
      </body>
    </worldbody></mujoco>""")
    data = simulate(model, 0)
    found = collider(model)(*(np.float32(x[0]) for x in frames([data])))
    np.testing.assert_allclose(found.pos[found.dist < 0], data.contact.pos, atol=1e-3)
