"""Learners. Each has `init`, `step`, and a `train` that scans `step`."""

from jaxrl.agents.multi_agent import MultiAgentState
from jaxrl.agents.multi_ppo import MAPPO, IndependentPPO
from jaxrl.agents.multi_sac import IndependentSAC
from jaxrl.agents.ppo import PPO, PPOState
from jaxrl.agents.sac import SAC, SACState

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
