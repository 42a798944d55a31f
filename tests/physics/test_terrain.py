"""A terrain for each simulation, against C MuJoCo."""

import jax
import mujoco
import numpy as np
import pytest

from jaxrl import MujocoPhysics
from jaxrl.physics import native_models
from tests.physics.models import assert_same_data, simulate

HILLS = """
<mujoco>
  <asset>
    <hfield name="hills" nrow="5" ncol="5" size="1 1 0.2 0.1"/>
    <texture name="grass" type="2d" builtin="checker" width="301" height="301"/>
    <material name="grass" texture="grass"/>
  </asset>
  <worldbody>
    <geom type="hfield" hfield="hills" material="grass"/>
    <body pos="0.1 0.2 0.25"><freejoint/><geom size="0.1"/><site name="eye" zaxis="1 0 -2"/></body>
  </worldbody>
  <sensor><rangefinder site="eye"/><accelerometer site="eye"/></sensor>
</mujoco>
"""


@pytest.mark.parametrize("steps", [1, 70])  # the second skips sensors
def test_each_simulation_has_its_own_terrain_and_other_overrides(steps):
    model, random = mujoco.MjModel.from_xml_string(HILLS), np.random.default_rng(0)
    terrains = random.uniform(0.7, 1, (4, 25)).astype(np.float32)
    nudged = terrains.copy()
    nudged[1, 12] = 0.5
    gravities = random.normal([0, 0, -9], 1, (4, 3))
    with jax.enable_x64():
        physics = MujocoPhysics.from_model(model, "native")
        step = jax.vmap(lambda x, g: physics.with_model(hfield_data=x, gravity=g).step(steps))
        for heights, pulls in [
            (terrains[:2], gravities[:2]),
            (terrains, gravities),
            (nudged, gravities),
            (nudged, gravities[::-1]),
            (terrains[1:], gravities[1:]),
        ]:
            batch = step(heights, pulls)
            for i in range(len(heights)):
                model.hfield_data[:], model.opt.gravity = heights[i], pulls[i]
                one = jax.tree.map(lambda x, i=i: x[i], batch)
                assert_same_data(one, simulate(model, steps), tolerance=1e-9)
            assert batch.data.ncon.any()


def test_textures_are_not_copied_for_each_simulation():
    model = mujoco.MjModel.from_xml_string(HILLS)
    models = native_models.SeparateModels(model, 2, 1)
    models.write(2, {})
    assert models.batch.models[1].nbuffer < model.nbuffer / 20


def test_the_digest_sees_every_bit_and_the_order():
    terrain = np.linspace(0, 1, 25, dtype=np.float32)
    flips = np.eye(25, dtype=np.uint32) << np.arange(32, dtype=np.uint32)[:, None, None]
    others = (terrain.view(np.uint32) ^ flips).view(np.float32).reshape(-1, 25)
    digests = jax.vmap(native_models.digest)(np.vstack([terrain, terrain[::-1], others]))
    assert len(np.unique(digests, axis=0)) == len(digests)
