"""Learners. Each has `init`, `step`, and a `train` that scans `step`."""

from jaxrl.agents.ppo import PPO, PPOState

__all__ = ["PPO", "PPOState"]
