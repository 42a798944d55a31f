"""Action spaces, which take a policy's actions to an environment's units."""

from jaxrl.spaces.box import ScalableBoxActionSpace
from jaxrl.spaces.discrete import DiscreteActionSpace

__all__ = ["DiscreteActionSpace", "ScalableBoxActionSpace"]
