"""Small models that between them use most of what an engine must get right."""

import copy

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

# Every variable field has an effect: a contact with a nested static body, a limit, a tendon at its
# limit and one that follows its rest length. Gears, dampers, springs and a coefficient start at 0.
CRANE = """
<mujoco>
  <option timestep="0.005"/>
  <worldbody>
    <light pos="0 0 1"/>
    <body name="base" pos="0 0.1 -0.1" euler="0 0 20">
      <body name="ground" pos="0.1 0 0.1"><geom type="plane" size="1 1 0.1" friction="0.1"/></body>
    </body>
    <body name="torso" pos="0 0 0.37">
      <joint name="lift" type="slide" axis="0 0 1" range="0.01 1"/>
      <geom size="0.1" contype="0" conaffinity="0"/>
      <body name="leg" pos="0.05 0 0"><joint name="hip" axis="0 1 0"/>
        <geom type="capsule" pos="0 0 -0.2" size="0.05 0.15" friction="0.3"/><site name="hip"/>
      </body>
    </body>
  </worldbody>
  <tendon>
    <fixed name="rope" range="-1 0"><joint joint="lift" coef="0"/><joint joint="hip" coef="1"/>
    </fixed>
  </tendon>
  <actuator>
    <general joint="lift" gear="0" biastype="affine" forcerange="-9 9"/>
    <general tendon="rope" biastype="affine" forcerange="-9 9"/>
  </actuator>
  <sensor><subtreelinvel body="torso"/><accelerometer site="hip"/></sensor>
</mujoco>
"""

# Each constant that `mj_setConst` derives depends on something here.
MOBILE = """
<mujoco>
  <worldbody>
    <body name="hook" mocap="true" pos="0 0 1"><site name="hook"/></body>
    <body name="ball" pos="1 0 0" simple="false"><freejoint/><geom size="0.1"/><site name="ball"/>
    </body>
    <body name="slider" pos="0 1 0" {slider}><joint name="slider" type="slide" armature="1"/>
      <geom size="0.1"/>
    </body>
    <body name="upper"><joint type="ball"/><geom type="capsule" fromto="0 0 0 0.3 0 0" size="0.03"/>
      <camera name="chase" mode="trackcom" pos="0 1 1"/><light mode="trackcom" pos="0 0 1"/>
      <body name="lower" pos="0.3 0 0"><joint name="elbow" axis="0 1 0" ref="10"/>
        <geom size="0.05" pos="0.1 0 0"/>
        <body name="hand" pos="0.2 0 0"><geom size="0.02"/><site name="hand"/></body>
      </body>
    </body>
  </worldbody>
  <tendon>
    <spatial name="rope"><site site="hook"/><site site="hand"/><pulley divisor="2"/>
      <site site="hook"/><site site="ball"/>
    </spatial>
    <fixed armature="0.1"><joint joint="elbow" coef="0.5"/></fixed>
  </tendon>
  <equality>
    <connect body1="hand" body2="hook" anchor="0 0.1 0"/>
    <weld body1="ball" body2="lower" anchor="0.1 0 0"/>
    <weld body1="slider" body2="upper" relpose="0 -1 0 1 0 0 0"/>
    <tendon tendon1="rope"/>
  </equality>
  <actuator><motor tendon="rope"/><motor site="hand" gear="1 0 0 0 1 0"/></actuator>
  {extra}
</mujoco>
"""


def mobile(slider='simple="false"', extra=""):
    return MOBILE.format(slider=slider, extra=extra)


def drawn(model, names, seed=0):
    """Valid values for some fields, none of them the model's own."""
    random = np.random.default_rng(seed)

    def draw(name):
        old = getattr(model.opt if name == "gravity" else model, name)
        if name in ("body_mass", "body_inertia"):
            return (old.T * random.uniform(2, 4, len(old))).T
        if name in ("actuator_forcerange", "geom_size"):
            return old * (0.01 if "force" in name else random.uniform(1.01, 1.05, old.shape))
        if name == "qpos0":
            new = old.copy()
            mujoco.mj_integratePos(model, new, random.uniform(0.002, 0.01, model.nv), 1)
            return new
        if not name.endswith(("pos", "quat")):
            scale = {"actuator_gear": 10, "dof_frictionloss": 20, "jnt_stiffness": 1000}
            return old + scale.get(name, 1) * random.uniform(0.2, 0.6, old.shape)
        new = old + random.uniform(-0.01, 0.01, old.shape)
        if name.startswith("body"):
            new[0] = old[0]
        return new / np.linalg.norm(new, axis=1, keepdims=True) if "quat" in name else new

    return {name: draw(name) for name in names}


def rewritten(model, fields, set_const=True):
    """A copy of a C model with new values."""
    model = copy.copy(model)
    for name, value in fields.items():
        setattr(model.opt if name == "gravity" else model, name, value)
    if set_const:
        mujoco.mj_setConst(model, mujoco.MjData(model))
    return model


def arm(options="", joint="", extra=""):
    return ARM.format(options=options, joint=joint, extra=extra)


CAPSTAN = arm(
    extra="""
<worldbody><site name="peg" pos="0.5 0 0.6"/></worldbody>
<tendon>
  <spatial stiffness="50" springlength="0.5">
    <site site="hand"/><site site="peg" capstan="0.3"/><site site="hook"/>
  </spatial>
</tendon>
"""
)


def simulate(model, steps, legacy=True, **fields):
    """C MuJoCo's data after some steps or, with none, after `mj_forward`."""
    data = mujoco.MjData(model)
    for name, value in fields.items():
        setattr(data, name, value)
    if steps > 1:
        mujoco.mj_step(model, data, steps - 1)
    # `mj_step` leaves `cfrc_ext` to the sensors that need it, which read the state before the step.
    before = copy.copy(data)
    mujoco.mj_forward(model, before)
    mujoco.mj_rnePostConstraint(model, before)
    mujoco.mj_step(model, data) if steps else mujoco.mj_forward(model, data)
    data.cfrc_ext = before.cfrc_ext
    if steps and legacy:
        mujoco.mj_step1(model, data)
    return data


def assert_same_data(physics, data, tolerance=1e-3):
    for name in FIELDS:
        actual, expected = getattr(physics.data, name), getattr(data, name)
        assert actual.shape == np.shape(expected), name
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=name)
