"""Simulate, train, log, evaluate off-policy and predict, as pure JAX functions over pytrees."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from jaxrl import agents, distributions, interop, multi_agent, networks, ope, testing, wrappers
from jaxrl._core.caches import enable_compilation_cache
from jaxrl.batch import SampleBatch
from jaxrl.batch.rollouts import Carry, rollout, unroll
from jaxrl.checkpoints import load_policy, save_policy
from jaxrl.control import (
    Environment,
    EnvState,
    Physics,
    PhysicsError,
    Task,
    compute_n_steps,
    flatten_observation,
)
from jaxrl.multi_agent.batch import MultiAgentBatch, concat_samples
from jaxrl.multi_agent.config import MultiAgentConfig, PolicySpec, check_multi_agent
from jaxrl.policies import MLPPolicy, NetworkPolicy, Normalizer, Policy
from jaxrl.spaces import DiscreteActionSpace, ScalableBoxActionSpace

if TYPE_CHECKING:
    from jaxrl import demo, preprocessors, suite, training
    from jaxrl.logs import read_batch, write_batch
    from jaxrl.physics import MujocoPhysics
    from jaxrl.physics.rendering import render
    from jaxrl.serving import RLPredictor
    from jaxrl.training import Run, evaluate, train

__all__ = [
    "Carry",
    "DiscreteActionSpace",
    "EnvState",
    "Environment",
    "MLPPolicy",
    "MujocoPhysics",
    "MultiAgentBatch",
    "MultiAgentConfig",
    "NetworkPolicy",
    "Normalizer",
    "Physics",
    "PhysicsError",
    "Policy",
    "PolicySpec",
    "RLPredictor",
    "Run",
    "SampleBatch",
    "ScalableBoxActionSpace",
    "Task",
    "agents",
    "check_multi_agent",
    "compute_n_steps",
    "concat_samples",
    "demo",
    "distributions",
    "enable_compilation_cache",
    "evaluate",
    "flatten_observation",
    "interop",
    "load_policy",
    "multi_agent",
    "networks",
    "ope",
    "preprocessors",
    "read_batch",
    "render",
    "rollout",
    "save_policy",
    "suite",
    "testing",
    "train",
    "training",
    "unroll",
    "wrappers",
    "write_batch",
]


_ON_DEMAND = {
    "MujocoPhysics": "physics",
    "RLPredictor": "serving",
    "Run": "training",
    "evaluate": "training",
    "read_batch": "logs",
    "render": "physics.rendering",
    "train": "training",
    "write_batch": "logs",
}


def __getattr__(name: str) -> Any:
    """Imports MuJoCo only for code that simulates, and Arrow only for code that reads tables."""
    if name in _ON_DEMAND:
        return getattr(importlib.import_module(f"jaxrl.{_ON_DEMAND[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"jaxrl.{name}")
    raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")
