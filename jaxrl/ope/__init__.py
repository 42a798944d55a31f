"""Off-policy evaluation: a policy's value, estimated from logs of another."""

import importlib
from typing import TYPE_CHECKING

from jaxrl.ope import formulas
from jaxrl.ope.action_values import QModel
from jaxrl.ope.base import OffPolicyEstimator, ReturnEstimator
from jaxrl.ope.behavior import FittedBehavior
from jaxrl.ope.candidates import LoggedTarget, Uniform
from jaxrl.ope.dynamics import DynamicsEnsemble
from jaxrl.ope.episodes import Episodes
from jaxrl.ope.estimators import (
    DirectMethod,
    DoublyRobust,
    ImportanceSampling,
    WeightedDoublyRobust,
    WeightedImportanceSampling,
)
from jaxrl.ope.fitted_q import FittedQ
from jaxrl.ope.importance import ImportanceEstimator
from jaxrl.ope.mixture import Mixture
from jaxrl.ope.model_based import ModelBased
from jaxrl.ope.models import FittedModel
from jaxrl.ope.recall import Recalled
from jaxrl.ope.returns import ReturnDistribution
from jaxrl.ope.selection import rank, score_ranking
from jaxrl.ope.trajectories import Trajectories
from jaxrl.ope.transitions import Transitions
from jaxrl.ope.trust import Reason, explain
from jaxrl.ope.weighted_sum import WeightedSum

if TYPE_CHECKING:
    from jaxrl.ope.comparison.api import Comparison, compare

__all__ = [
    "Comparison",
    "DirectMethod",
    "DoublyRobust",
    "DynamicsEnsemble",
    "Episodes",
    "FittedBehavior",
    "FittedModel",
    "FittedQ",
    "ImportanceEstimator",
    "ImportanceSampling",
    "LoggedTarget",
    "Mixture",
    "ModelBased",
    "OffPolicyEstimator",
    "QModel",
    "Reason",
    "Recalled",
    "ReturnDistribution",
    "ReturnEstimator",
    "Trajectories",
    "Transitions",
    "Uniform",
    "WeightedDoublyRobust",
    "WeightedImportanceSampling",
    "WeightedSum",
    "compare",
    "explain",
    "formulas",
    "rank",
    "score_ranking",
]


def __getattr__(name: str) -> object:
    """Imports pandas and Arrow only for code that compares policies."""
    if name in ("Comparison", "compare"):
        return getattr(importlib.import_module("jaxrl.ope.comparison.api"), name)
    raise AttributeError(f"module 'jaxrl.ope' has no attribute {name!r}")
