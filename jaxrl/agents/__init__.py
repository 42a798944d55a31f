"""Learners. Each has `init`, `step`, and a `train` that scans `step`."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from jaxrl.agents.base import Agent
from jaxrl.agents.dagger import DAgger, DAggerState
from jaxrl.agents.experience import episode_metrics, usable_rows
from jaxrl.agents.ppo import PPO
from jaxrl.agents.ppo_state import PPOState
from jaxrl.agents.replay import Replay
from jaxrl.agents.sac import SAC, SACState
from jaxrl.agents.svg import SVG
from jaxrl.agents.svg_state import SVGState
from jaxrl.policies import Normalizer

if TYPE_CHECKING:
    from jaxrl.multi_agent import MAPPO, IndependentPPO, IndependentSAC, MultiAgentState

__all__ = [
    "MAPPO",
    "PPO",
    "SAC",
    "SVG",
    "Agent",
    "DAgger",
    "DAggerState",
    "IndependentPPO",
    "IndependentSAC",
    "MultiAgentState",
    "Normalizer",
    "PPOState",
    "Replay",
    "SACState",
    "SVGState",
    "episode_metrics",
    "usable_rows",
]


def __getattr__(name: str) -> type:
    """The learners of several agents are built on these, so they are imported on demand."""
    if name in __all__:
        return getattr(importlib.import_module("jaxrl.multi_agent"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
