"""Small models that between them use most of what an engine must get right."""

import mujoco
import numpy as np

from jaxrl.physics.data import FIELDS

# Contacts, a limit, an activation, a mocap body, and sensors of every stage.
HOPPER = """
<mujoco>
  <option timestep="0.005"/>
  <worldbody>
    <geom name="floor" type="plane" size="1 1 0.1" friction="0.1"/>
    <body name="marker" mocap="true" pos="0 1 1"><site name="flag"/></body>
    <body name="torso" pos="0 0 0.39">
      <joint name="lift" type="slide" axis="0 0 1"/>
      <geom name="torso" size="0.1" contype="0" conaffinity="0"/>
      <body name="leg">
        <joint name="hip" axis="0 1 0" range="-20 20" damping="0.2" stiffness="1"/>
        <geom name="leg" type="capsule" pos="0 0 -0.2" size="0.05 0.15" friction="0.5"/>
        <site name="foot" pos="0 0 -0.35" size="0.08"/>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor name="push" joint="lift" gear="5" ctrlrange="-1 2"/>
    <general name="swing" joint="hip" dyntype="filter" dynprm="0.05"
             gainprm="9" biastype="affine" biasprm="1 0 0"/>
  </actuator>
  <sensor>
    <framepos name="where" objtype="site" objname="foot"/>
    <gyro name="spin" site="foot"/>
    <touch name="touch" site="foot"/>
    <accelerometer name="shake" site="foot"/>
  </sensor>
</mujoco>
"""

ARM = """
<mujoco>
  <option timestep="0.01" {options}/>
  <worldbody>
    <site name="hook" pos="0 0 1"/>
    <body name="upper"><joint name="shoulder" axis="0 1 0" damping="0.1" {joint}/>
      <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
      <body name="lower" pos="0.3 0 0"><joint name="elbow" axis="0 1 0"/>
        <site name="hand" pos="0.3 0 0"/>
        <geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
      </body>
    </body>
  </worldbody>
  <actuator><motor joint="shoulder"/></actuator>
  {extra}
</mujoco>
"""

TENDON = """
<tendon><spatial stiffness="50"><site site="hand"/><site site="hook"/></spatial></tendon>
"""

# A capsule that lands nearly upright, sliding at an angle to the axes.
SKITTLE = """
<mujoco>
  <worldbody>
    <geom type="plane" size="1 1 0.1" friction="0.3"/>
    <body pos="0 0 0.24" euler="9 12 0"><freejoint/>
      <geom type="capsule" size="0.05 0.2" friction="0.3"/>
    </body>
  </worldbody>
</mujoco>
"""

# Fast enough, for its time step, that rotations within a step do not commute.
TUMBLER = """
<mujoco>
  <option timestep="0.04" integrator="RK4"><flag contact="disable"/></option>
  <worldbody>
    <body><freejoint/><geom type="box" size="0.1 0.2 0.3"/><site name="middle"/>
      <body pos="0 0 0.3"><joint name="neck" type="ball"/><geom size="0.1" pos="0.1 0 0.1"/></body>
    </body>
  </worldbody>
  <actuator>
    <general joint="neck" dyntype="filter" dynprm="0.2" actlimited="true" actrange="-1 0.8"/>
  </actuator>
  <sensor><gyro site="middle"/><accelerometer site="middle"/></sensor>
</mujoco>
"""


def arm(options="", joint="", extra=""):
    return ARM.format(options=options, joint=joint, extra=extra)


def simulate(model, steps, legacy=True, **fields):
    """C MuJoCo's data after some steps or, with none, after `mj_forward`."""
    data = mujoco.MjData(model)
    for name, value in fields.items():
        setattr(data, name, value)
    mujoco.mj_step(model, data, steps) if steps else mujoco.mj_forward(model, data)
    if steps and legacy:
        mujoco.mj_step1(model, data)
    return data


def assert_same_data(physics, data, tolerance=1e-3):
    for name in FIELDS:
        actual, expected = getattr(physics.data, name), getattr(data, name)
        assert actual.shape == np.shape(expected), name
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=name)
