import ctypes.util
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
import PIL.Image
import pytest

import jaxrl

SMALL = {"width": 64, "height": 48}
SCENE = """
<mujoco>
  <visual><quality shadowsize="256"/></visual>
  <asset><hfield name="hill" nrow="2" ncol="2" size="1 1 1 0.1" elevation="{hill}"/></asset>
  <worldbody>
    <light pos="{light}"/> {camera}
    <geom type="hfield" hfield="hill" pos="0 0 -1.5"/>
    <body pos="{body}"><geom size="0.2" pos="{geom}" rgba="0 1 0 1"/></body>
    <body><freejoint/><geom size="0.3" mass="1e6" rgba="1 0 0 1"/></body>
  </worldbody>
  <statistic center="0 0 0" extent="3"/>
</mujoco>"""


def scene(**changes):
    camera = '<camera name="front" pos="0 -5 0" xyaxes="1 0 0 0 0 1"/>'
    usual = {"hill": "1 0 0 0", "light": "0 0 3", "body": "1 0 0", "geom": "0 0 0"}
    return SCENE.format(**usual | {"camera": camera} | changes)


def load(**changes):
    return jaxrl.MujocoPhysics.from_xml_string(scene(**changes), "native")


def stack(*trees):
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def run_python(code, folder, **variables):
    environment = {
        k: v for k, v in os.environ.items() if k not in ("MUJOCO_GL", "PYOPENGL_PLATFORM")
    }
    return subprocess.run(
        [sys.executable, "-c", code],
        env=environment | variables,
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=600,
    )


def test_images_are_dm_controls_and_its_renderer_is_left_working(gl, tmp_path):
    code = """
import jaxrl, numpy as np
from dm_control import suite

theirs = suite.load("walker", "walk").physics
qpos = np.linspace(-0.5, 0.5, 9, dtype=np.float32)
qpos[1] = 6  # out of sight of a camera that does not follow
with theirs.reset_context():
    theirs.data.qpos = qpos
ours = jaxrl.suite.load("walker", "walk", "native").physics.with_data(qpos=qpos)
for camera, camera_id in ((None, 0), ("back", "back"), (-1, -1)):
    expected = theirs.render(60, 80, camera_id)
    assert expected.std() > 10
    np.testing.assert_array_equal(jaxrl.render(ours, camera=camera, width=80, height=60), expected)
theirs.free()
"""
    if (backend := os.environ.get("PYOPENGL_PLATFORM")) is None:
        pytest.skip("dm_control needs a display here.")
    result = run_python(code, tmp_path, MUJOCO_GL=backend)
    assert result.returncode == 0, result.stderr


def test_each_state_shows_its_own_overrides(gl):
    """The oracle is a model that was compiled with those values."""
    changes = [
        {},
        {"hill": "0 0 1 1"},
        {"light": "2 0 0"},
        {"body": "-1 0 1"},
        {"geom": "0 0 1"},
        {},
    ]
    fields = ("hfield_data", "light_pos", "body_pos", "geom_pos")
    physics, states = load().with_model(gravity=0), []
    for change in changes:
        model = mujoco.MjModel.from_xml_string(scene(**change))
        states.append(physics.with_model(**{name: getattr(model, name) for name in fields}))

    images = jaxrl.render(stack(stack(*states[:3]), stack(*states[3:])), **SMALL)
    assert (images.shape, images.dtype) == ((2, 3, 48, 64, 3), np.uint8)
    for image, change in zip(images.reshape(6, 48, 64, 3), changes, strict=True):
        np.testing.assert_allclose(image, jaxrl.render(load(**change), **SMALL), atol=1)
        assert (image != images[0, 0]).any() == bool(change)


def test_with_no_camera_the_view_follows_and_any_size_works(gl):
    far = load(camera="").with_data(qpos=jnp.array([40.0, 0, 0, 1, 0, 0, 0]))
    image = jaxrl.render(far, width=701, height=501)
    red, green, _ = image[250, 350]
    assert (image.shape, red > 100, green < 100) == ((501, 701, 3), True, True)
    with pytest.raises(ValueError, match="as large as 100000 by 1"):
        jaxrl.render(far, width=100_000, height=1)


def test_the_default_camera_is_not_one_that_aims_at_a_body(gl):
    aiming = '<camera mode="targetbody" target="world" pos="1 1 9"/>'
    physics = load(camera=f'{aiming}<camera pos="0 -5 0" xyaxes="1 0 0 0 0 1"/>')
    np.testing.assert_array_equal(jaxrl.render(physics, **SMALL), jaxrl.render(load(), **SMALL))


def test_mistakes_are_named(monkeypatch):
    physics = load()
    with pytest.raises(ValueError, match=r"no camera 'frnt'\. Did you mean 'front'"):
        jaxrl.render(physics, camera="frnt")
    with pytest.raises(ValueError, match=r"no camera 1\. The model has 1"):
        jaxrl.render(physics, camera=1)
    with pytest.raises(ValueError, match="not 0 by 240"):
        jaxrl.render(physics, width=0)
    with pytest.raises(TypeError, match="not Data"):
        jaxrl.render(physics.data)
    with pytest.raises(TypeError, match="cannot run under `jit`"):
        jax.jit(jaxrl.render)(physics)
    monkeypatch.setenv("MUJOCO_GL", "off")
    with pytest.raises(RuntimeError, match=r"MUJOCO_GL=off turns OpenGL off.* the hfield geom 0"):
        jaxrl.render(physics)


DRAW = f"""
import jaxrl
print(jaxrl.render(jaxrl.MujocoPhysics.from_xml_string({scene()!r}, "native")).std() > 10)
"""
NO_EGL_DRIVER = {"__EGL_VENDOR_LIBRARY_FILENAMES": "none.json"}


@pytest.mark.slow
@pytest.mark.skipif(not ctypes.util.find_library("OSMesa"), reason="OSMesa is not installed.")
def test_osmesa_takes_over_from_an_egl_with_no_driver(tmp_path):
    result = run_python(DRAW, tmp_path, **NO_EGL_DRIVER)
    assert (result.stdout, result.stderr) == ("True\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems come with OpenGL.")
@pytest.mark.slow
def test_with_no_opengl_rays_draw_or_the_message_says_what_to_install(tmp_path):
    """Empty files stand in front of the libraries, so that none can be loaded."""
    for name in ("EGL", "OSMesa"):
        for version in ("", *(f".{number}" for number in range(10))):
            (tmp_path / f"lib{name}.so{version}").touch()
    film = """
import jax, jaxrl
env = jaxrl.suite.load("cartpole", "balance", "native")
policy = jaxrl.MLPPolicy.create(env.observation_spec(), env.action_spec(), jax.random.key(0))
jaxrl.save_policy("policy", policy, task="cartpole-balance")
jaxrl.training.film("policy", "run.gif", steps=20)
"""
    result = run_python(film + DRAW, tmp_path, LD_LIBRARY_PATH=str(tmp_path))
    with PIL.Image.open(tmp_path / "run.gif") as video:
        assert (video.size, np.asarray(video.convert("RGB")).std() > 10) == ((320, 240), True)
    last = result.stderr.splitlines()[-1]
    assert last.startswith("RuntimeError: Rendering needs OpenGL"), result.stderr
    assert "apt-get install libosmesa6" in last


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ('<geom size=".3" group="3"/>', '<geom size=".3"/>'),
        ('<geom size=".3" group="5"/><geom size=".1" rgba="1 1 1 0"/>', '<geom size=".3"/>'),
        ('<geom size=".3" group="3"/><geom size=".1" group="2"/>', '<geom size=".1"/>'),
    ],
)
@pytest.mark.parametrize("joint", ["<freejoint/>", ""])
def test_a_hidden_geom_is_drawn_if_its_body_has_no_other(gl, given, shown, joint):
    def image(geoms):
        xml = scene().replace(
            "</worldbody>", f'<body pos="-1 0 0">{joint}{geoms}</body></worldbody>'
        )
        return jaxrl.render(jaxrl.MujocoPhysics.from_xml_string(xml, "native"), **SMALL)

    np.testing.assert_array_equal(image(given), image(shown))
