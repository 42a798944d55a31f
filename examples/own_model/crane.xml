<!-- A gantry crane: a trolley on a beam carries a load that swings freely. -->
<mujoco model="crane">
  <compiler meshdir="meshes"/>
  <option timestep="0.01"/>
  <include file="yard.xml"/>

  <default>
    <geom contype="0" conaffinity="0"/>
  </default>

  <asset>
    <mesh name="weight" file="weight.obj" scale="0.12 0.12 0.12"/>
  </asset>

  <worldbody>
    <body name="trolley" pos="0 0 1.5">
      <joint name="travel" type="slide" axis="1 0 0" range="-1.3 1.3" damping="4"/>
      <geom type="box" size="0.14 0.09 0.06" mass="2" rgba="0.95 0.7 0.1 1"/>
      <body name="load">
        <joint name="swing" axis="0 1 0" damping="0.02"/>
        <geom type="capsule" fromto="0 0 0 0 0 -0.9" size="0.008" mass="0.05" rgba="0.2 0.2 0.2 1"/>
        <geom name="weight" type="mesh" mesh="weight" pos="0 0 -1" mass="1" rgba="0.8 0.25 0.2 1"/>
      </body>
    </body>
  </worldbody>

  <actuator>
    <motor name="drive" joint="travel" gear="12" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
