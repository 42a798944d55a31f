<!-- What surrounds the crane: the ground, the gantry, a mark for the load, a light and a camera. -->
<mujoco>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.55 0.7 0.9" rgb2="1 1 1" width="64" height="64"/>
  </asset>

  <worldbody>
    <light pos="0 -2 4" dir="0 0.5 -1" directional="true"/>
    <camera name="front" pos="0 -3.4 1.5" xyaxes="1 0 0 0 0.2 1"/>
    <geom name="ground" type="plane" size="4 2 0.1" rgba="0.55 0.55 0.5 1"/>
    <geom name="beam" type="box" pos="0 0 1.5" size="1.5 0.03 0.03"/>
    <geom type="box" pos="-1.5 0 0.75" size="0.03 0.03 0.75"/>
    <geom type="box" pos="1.5 0 0.75" size="0.03 0.03 0.75"/>
    <site name="mark" type="cylinder" size="0.16 0.005" rgba="0.1 0.7 0.3 1"/>
  </worldbody>
</mujoco>
