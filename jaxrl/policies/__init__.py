"""Policies: functions from one observation to a distribution over actions."""

from jaxrl.policies.base import Policy
from jaxrl.policies.mlp import MLPPolicy
from jaxrl.policies.normalizer import Normalizer

__all__ = ["MLPPolicy", "Normalizer", "Policy"]
