"""Off-policy evaluation: a policy's value, estimated from logs of another."""

from jaxrl.ope.direct import DirectMethod, DoublyRobust, WeightedDoublyRobust
from jaxrl.ope.estimator import OffPolicyEstimator
from jaxrl.ope.importance import ImportanceSampling, WeightedImportanceSampling
from jaxrl.ope.selection import rank, score_ranking

__all__ = [
    "DirectMethod",
    "DoublyRobust",
    "ImportanceSampling",
    "OffPolicyEstimator",
    "WeightedDoublyRobust",
    "WeightedImportanceSampling",
    "rank",
    "score_ranking",
]
