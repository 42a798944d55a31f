"""The oracles are MuJoCo's OpenGL renderer and, for depth and labels, its own `mj_ray`."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import pytest

import jaxrl
from jaxrl.fuse import grid
from jaxrl.physics.raycasting import moment, pixels, scene

HEIGHT, WIDTH = 90, 122
ZOO = """
<mujoco>
  <visual><rgba haze=".9 .5 .2 1"/><map zfar="12"/></visual>
  <statistic center="0 0 0" extent="3"/>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1=".9 .6 .2" rgb2="0 .2 .8" width="64"/>
    <texture name="flat" type="2d" builtin="checker" rgb1="1 .2 .1" rgb2=".1 .9 .9" mark="edge"
      width="50" height="30"/>
    <texture name="cube" builtin="gradient" rgb1="1 1 0" rgb2="0 0 1" mark="cross" width="16"/>
    <material name="floor" texture="flat" texrepeat=".7 .4" texuniform="true"
      reflectance="{floor}"/>
    <material name="flat" texture="flat" texrepeat="1.5 1" specular=".8" shininess=".1"/>
    <material name="cube" texture="cube" emission=".3"/>
    <material name="table" rgba=".2 .3 .2 1" reflectance=".6"/>
  </asset>
  <default><geom material="{skin}"/></default>
  <worldbody>
    <light pos="1 -1 4" dir="-.2 .2 -1" diffuse=".5 .4 .3" attenuation="1 .02 .01"/>
    <light type="directional" pos="0 0 4" dir=".5 .3 -1" diffuse=".2 .3 .4" ambient=".1 0 0"/>
    <camera name="fixed" pos="0 -4 1.4" xyaxes="1 0 0 0 .25 1"/>
    <camera name="flat" pos="0 -4 3" xyaxes="1 0 0 0 .6 1" projection="orthographic" fovy="3"/>
    <camera name="aimed" pos="3 2 2" mode="targetbodycom" target="body" fovy="60"/>
    <camera name="below" pos="0 -3 -1" xyaxes="1 0 0 0 -.5 1"/>
    <camera name="lens" pos="0 -4 1.4" xyaxes="1 0 0 0 .25 1" resolution="9 9"
      sensorsize=".01 .008" focal=".01 .012" principal=".002 .001"/>
    <geom type="plane" size="{ground} .4" material="floor" castshadow="false"/>
    <geom type="box" size=".7 .4 .05" pos="0 -1.1 .1" material="table" contype="0"/>
    <geom type="box" size=".3 .2 .4" pos="-1.4 0 .6" euler="20 30 40"/>
    <geom type="cylinder" size=".3 .3" pos="1.4 0 .6" euler="50 30 0" castshadow="false"/>
    <site name="hook" type="ellipsoid" size=".3 .2 .25" pos="-.6 -.8 .7" rgba="0 1 0 .3"/>
    <body name="body" pos="0 0 1" euler="0 0 20">
      <freejoint/>
      <camera name="tracking" mode="trackcom" pos="0 -3 1" xyaxes="1 0 0 0 .4 1"/>
      <light mode="track" pos="0 -1 2" dir="0 .3 -1" diffuse=".2 .2 .2" castshadow="false"/>
      <geom type="capsule" size=".25 .3" euler="0 40 0"/>
      <geom type="ellipsoid" size=".2 .3 .4" pos=".7 0 .3"/>
      <geom size=".3" pos="-.7 0 .4"/>
      <geom size=".2" pos=".5 -.8 0" rgba="1 1 1 0"/>
      <site name="eye" pos="1 -.5 .2"/>
    </body>
    {extra}
  </worldbody>
  <tendon>
    <spatial range="0 2.7" width=".04" rgba="1 0 1 1">
      <site site="hook"/><site site="eye"/>
    </spatial>
  </tendon>
</mujoco>"""
POSE = jnp.array([0.1, 0.2, 1.1, 0.9, 0.1, -0.2, 0.3])


def zoo(**changes):
    xml = ZOO.format(**{"skin": "flat", "floor": 0.3, "ground": "0 0", "extra": ""} | changes)
    return jaxrl.MujocoPhysics.from_xml_string(xml, "native").with_data(qpos=POSE).forward()


def assert_like_opengl(physics, camera, size=(HEIGHT, WIDTH)):
    theirs = jaxrl.render(physics, camera=camera, height=size[0], width=size[1])
    ours = physics.render(*size, camera)
    errors = np.abs(np.asarray(ours, int) - theirs)
    assert (ours.dtype, theirs.std() > 10) == (np.uint8, True)
    assert errors.mean() < 2
    assert (errors.max(axis=-1) > 40).mean() < 0.015


@pytest.mark.parametrize("camera", ["fixed", "flat", "aimed", "below", "lens", "tracking", -1])
def test_each_kind_of_camera_sees_what_opengl_draws(gl, camera):
    assert_like_opengl(zoo(), camera)


def test_so_it_is_with_cube_textures_a_mirror_on_a_box_and_a_strip_of_floor(gl):
    assert_like_opengl(zoo(skin="cube", floor=0, ground="2 0"), "fixed")


def test_a_room_does_not_shade_what_is_in_it_and_a_large_box_is_lit_at_its_corners(gl):
    room = '<geom type="box" size="6 6 6" material="table"/>'
    stage = '<geom type="box" size="4 4 .03" material="cube" castshadow="false"/>'
    assert_like_opengl(zoo(extra=room + stage), "fixed")


DRAWN = {domain: task for domain, task in jaxrl.suite.ALL_TASKS[::-1] if domain != "dog"}


@pytest.mark.parametrize(
    "domain",
    [pytest.param(x, marks=[] if x == "point_mass" else pytest.mark.exhaustive) for x in DRAWN],
)
def test_the_suite_looks_as_it_does_in_opengl(gl, domain):
    state, _ = jaxrl.suite.load(domain, DRAWN[domain], "native").reset(jax.random.key(0))
    assert_like_opengl(state.physics, 0, (64, 64))


def test_colours_lights_and_cameras_follow_their_overrides(gl):
    physics, rng = zoo(), np.random.default_rng(0)
    colours = "geom_rgba site_rgba tendon_rgba light_ambient light_diffuse light_specular"
    model = physics.model
    fields = {x: rng.uniform(0, 0.5, getattr(model, x).shape) for x in colours.split()}
    fields["geom_rgba"][:, 3] = [1, 1, 0, 1, 1, 0.5, 1, 1]
    fields["geom_rgba"][0], fields["mat_rgba"] = model.geom_rgba[0], model.mat_rgba * 0.999
    for name in ("cam_pos", "cam_quat", "light_dir", "light_pos"):
        fields[name] = getattr(model, name) + rng.uniform(-0.1, 0.1, getattr(model, name).shape)
    changed = physics.with_model(**fields, cam_fovy=55.0)
    assert_like_opengl(changed, "tracking")
    np.testing.assert_array_equal(changed.step().data.qpos, physics.step().data.qpos)

    mj = physics.backend.model.mj.__copy__()  # the camera, as C MuJoCo would have it
    mj.cam_pos, mj.cam_quat, mj.cam_fovy = (
        getattr(changed.model, f"cam_{x}") for x in ("pos", "quat", "fovy")
    )
    mujoco.mj_setConst(mj, mujoco.MjData(mj))
    np.testing.assert_allclose(changed.model.cam_poscom0, mj.cam_poscom0, atol=1e-5)
    rebuilt = jaxrl.MujocoPhysics.from_model(mj, "native").with_data(qpos=POSE).forward()
    moved = physics.with_model(**{x: getattr(mj, x) for x in ("cam_pos", "cam_quat", "cam_fovy")})
    labels = [x.render(30, 30, "tracking", segmentation=True) for x in (moved, rebuilt)]
    assert np.mean(labels[0] == labels[1]) > 0.995


def test_depth_and_labels_are_those_of_mujocos_own_rays():
    physics = zoo(ground="3 3")
    mj = physics.backend.model.mj.__copy__()
    mj.geom_matid[7] = -1  # or `mj_ray` would not know that it is clear
    data = mujoco.MjData(mj)
    data.qpos = POSE
    mujoco.mj_forward(mj, data)

    def cast(row, column):
        x, y = np.tan(np.radians(22.5)) * (np.array([column, row]) / 20 - 1)
        direction, geom = data.cam_xmat[0].reshape(3, 3) @ [x, -y, -1], np.zeros(1, np.int32)
        return mujoco.mj_ray(mj, data, data.cam_xpos[0], direction, None, 1, -1, geom), geom[0]

    cells = list(np.ndindex(40, 40))
    geoms = np.array([cast(i + 0.5, j + 0.5)[1] for i, j in cells])
    depths = np.array([cast(i + 7 / 8, j + 3 / 8)[0] for i, j in cells])  # OpenGL's first sample
    numbers, kinds = np.array(physics.render(40, 40, 0, segmentation=True)).reshape(-1, 2).T
    is_geom = np.isin(kinds, [-1, mujoco.mjtObj.mjOBJ_GEOM.value])
    np.testing.assert_array_equal(numbers[is_geom], geoms[is_geom])
    assert set(numbers[is_geom]) == set(range(-1, 7))
    assert set(kinds[~is_geom]) == {
        mujoco.mjtObj.mjOBJ_SITE.value,
        mujoco.mjtObj.mjOBJ_TENDON.value,
    }
    ours = np.ravel(physics.render(40, 40, 0, depth=True))
    assert np.isclose(ours, depths, rtol=1e-4)[depths > 0].mean() > 0.97  # but for the tendon
    assert np.median(ours[depths < 0]) > 20


def test_other_devices_get_the_same_image_from_xla():
    physics = zoo()
    for platform in ("cuda", "tpu"):
        render = jax.jit(jax.vmap(lambda _: physics.render(20, 24, 0)))
        lowered = render.trace(jnp.zeros(2)).lower(lowering_platforms=(platform,))
        assert "jaxrl_grid" not in lowered.as_text()
    now = moment.Moment({x: getattr(physics.data, x) for x in moment.POSES}, physics.backend.model)
    arrays, tree = jax.tree.flatten(jax.jit(lambda x: scene.of(x, 0, 20, 24))(now))
    draw = functools.partial(jaxrl.fuse.on_grid, pixels.colour, (20, 24))
    program = jax.make_jaxpr(draw)(tree.unflatten(arrays)).eqns[-1].params["program"]
    image = jax.jit(lambda xs: grid.by_vmap(program, (20, 24), 1, [x[None] for x in xs]))(arrays)
    errors = np.abs(np.asarray(image, int).reshape(20, 24, 3) - physics.render(20, 24, 0))
    assert (errors > 1).mean() < 0.01


@pytest.mark.parametrize("engine", ["fused", pytest.param("mjx", marks=pytest.mark.exhaustive)])
def test_it_runs_under_jit_vmap_and_scan_with_random_colours(engine):
    def film(engine):
        physics = jaxrl.suite.load("pendulum", "swingup", engine).physics

        def episode(colour):
            coloured = physics.with_model(mat_rgba=physics.model.mat_rgba.at[:, 0].set(colour))
            start = coloured.with_data(qpos=1.0).forward()
            return jax.lax.scan(lambda x, _: (x.step(5), x.render(24, 24, 0)), start, length=3)[1]

        return np.asarray(jax.jit(jax.vmap(episode))(jnp.array([0.0, 1.0])), int)

    images = film(engine)
    assert images.shape == (2, 3, 24, 24, 3)
    assert np.abs(images - film("native")).mean() < 0.05
    assert (images[0, 0] != images[0, 2]).any()
    assert images[1, ..., 0].mean() > images[0, ..., 0].mean()


def test_an_empty_world_is_black_and_float64_and_nan_change_nothing():
    with jax.enable_x64():
        empty = jaxrl.MujocoPhysics.from_xml_string("<mujoco/>", "native")
        assert not empty.render(3, 5).any()
        precise = zoo().render(20, 24, 0)
    assert np.abs(np.asarray(precise, int) - zoo().render(20, 24, 0)).mean() < 0.1
    lost = zoo().replace(data=jax.tree.map(lambda x: x * jnp.nan, zoo().data))
    assert lost.render(20, 24, 0).shape == (20, 24, 3)


def test_what_cannot_be_drawn_is_refused_by_name():
    with pytest.raises(
        NotImplementedError, match=r"the skin 'skin', the mesh geom '.* and \d+ more"
    ):
        jaxrl.suite.load("dog", "stand", "native").physics.render()
    with pytest.raises(NotImplementedError, match=r"cannot draw the point light 'bulb'\."):
        zoo(extra='<light name="bulb" type="point"/>').render()
    with pytest.raises(ValueError, match=r"no camera 'fixd'\. Did you mean 'fixed'"):
        zoo().render(camera_id="fixd")
    with pytest.raises(ValueError, match="either depth or segmentation"):
        zoo().render(depth=True, segmentation=True)
    with pytest.raises(ValueError, match="not 5 by 0"):
        zoo().render(0, 5)
    with pytest.raises(ValueError, match="geom_rgba must lie between 0 and 1"):
        zoo().with_model(geom_rgba=255 * zoo().model.geom_rgba)
