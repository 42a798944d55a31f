"""Learners. Each has `init`, `step`, and a `train` that scans `step`."""

from jaxrl.agents.ppo import PPO, PPOState
from jaxrl.agents.sac import SAC, SACState

__all__ = ["PPO", "SAC", "PPOState", "SACState"]
