"""MuJoCo as a `Physics`, on a choice of engines."""

from jaxrl.physics.mujoco_physics import MujocoPhysics

__all__ = ["MujocoPhysics"]
