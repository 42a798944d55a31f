"""Simulate, train, log and evaluate off-policy, as pure JAX functions over pytrees."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from jaxrl import agents, distributions, interop, ope, testing, wrappers
from jaxrl.batch import MultiAgentBatch, SampleBatch, concat_samples
from jaxrl.collect import Carry, rollout, unroll
from jaxrl.control import (
    Environment,
    EnvState,
    Physics,
    PhysicsError,
    Task,
    compute_n_steps,
    flatten_observation,
)
from jaxrl.io import load_policy, save_policy
from jaxrl.policies import MLPPolicy, Policy

if TYPE_CHECKING:
    from jaxrl import suite
    from jaxrl.io.logs import read_batch, write_batch
    from jaxrl.physics import MujocoPhysics
    from jaxrl.rendering import render

__all__ = [
    "Carry",
    "EnvState",
    "Environment",
    "MLPPolicy",
    "MujocoPhysics",
    "MultiAgentBatch",
    "Physics",
    "PhysicsError",
    "Policy",
    "SampleBatch",
    "Task",
    "agents",
    "compute_n_steps",
    "concat_samples",
    "distributions",
    "flatten_observation",
    "interop",
    "load_policy",
    "ope",
    "read_batch",
    "render",
    "rollout",
    "save_policy",
    "suite",
    "testing",
    "unroll",
    "wrappers",
    "write_batch",
]


def __getattr__(name: str) -> Any:
    """Imports MuJoCo only for code that simulates, and Arrow only for logs in files."""
    if name == "suite":
        return importlib.import_module("jaxrl.suite")
    if name == "MujocoPhysics":
        return importlib.import_module("jaxrl.physics").MujocoPhysics
    if name == "render":
        return importlib.import_module("jaxrl.rendering").render
    if name in ("read_batch", "write_batch"):
        return getattr(importlib.import_module("jaxrl.io.logs"), name)
    raise AttributeError(f"module 'jaxrl' has no attribute {name!r}")
