"""Policies: functions from one observation to a distribution over actions."""

from jaxrl.policies.base import Policy
from jaxrl.policies.neural import MLPPolicy, NetworkPolicy
from jaxrl.policies.normalizer import Normalizer

__all__ = ["MLPPolicy", "NetworkPolicy", "Normalizer", "Policy"]
