"""Off-policy evaluation: a policy's value, estimated from logs of another."""

from jaxrl.ope.estimator import OffPolicyEstimator
from jaxrl.ope.importance import ImportanceSampling, WeightedImportanceSampling

__all__ = ["ImportanceSampling", "OffPolicyEstimator", "WeightedImportanceSampling"]
