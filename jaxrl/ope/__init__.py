"""Off-policy evaluation: a policy's value, estimated from logs of another."""

from jaxrl.ope.behavior import FittedBehavior
from jaxrl.ope.direct import DirectMethod, DoublyRobust, WeightedDoublyRobust
from jaxrl.ope.dynamics import DynamicsEnsemble
from jaxrl.ope.estimator import OffPolicyEstimator
from jaxrl.ope.fitted_q import FittedQ
from jaxrl.ope.importance import ImportanceSampling, WeightedImportanceSampling
from jaxrl.ope.model_based import ModelBased
from jaxrl.ope.selection import rank, score_ranking

__all__ = [
    "DirectMethod",
    "DoublyRobust",
    "DynamicsEnsemble",
    "FittedBehavior",
    "FittedQ",
    "ImportanceSampling",
    "ModelBased",
    "OffPolicyEstimator",
    "WeightedDoublyRobust",
    "WeightedImportanceSampling",
    "rank",
    "score_ranking",
]
