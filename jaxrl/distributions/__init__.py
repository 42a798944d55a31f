"""Distributions over one action. `log_prob` and `entropy` are one scalar for the whole action."""

from jaxrl.distributions.base import Distribution, Joint
from jaxrl.distributions.categorical import Categorical
from jaxrl.distributions.continuous import Normal, Scaled, SquashedNormal

__all__ = ["Categorical", "Distribution", "Joint", "Normal", "Scaled", "SquashedNormal"]
