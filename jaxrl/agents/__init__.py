"""Learners. Each has `init`, `step`, and a `train` that scans `step`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from jaxrl.agents.ppo import PPO, PPOState
from jaxrl.agents.sac import SAC, SACState

if TYPE_CHECKING:
    from jaxrl.multi_agent import MAPPO, IndependentPPO, IndependentSAC, MultiAgentState

__all__ = [
    "MAPPO",
    "PPO",
    "SAC",
    "IndependentPPO",
    "IndependentSAC",
    "MultiAgentState",
    "PPOState",
    "SACState",
]


def __getattr__(name: str) -> type:
    """The learners of several agents are built on these, so they are imported on demand."""
    if name in __all__:
        return getattr(importlib.import_module("jaxrl.multi_agent"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
