"""What each agent starts from on a task. `benchmarks/training.py` holds these to their returns."""

from __future__ import annotations

from typing import Any

_ANY_TASK: dict[str, dict[str, Any]] = {
    "ppo": {"steps": 10_000_000, "anneal": True, "gamma": 0.99, "gae_lambda": 0.95},
    "sac": {"steps": 500_000},
}
_TUNED: dict[tuple[str, str], dict[str, Any]] = {
    ("ppo", "cartpole-swingup"): {"steps": 2_000_000, "gamma": 0.995, "gae_lambda": 0.99},
    ("sac", "cartpole-swingup"): {"steps": 100_000, "action_repeat": 2},
    ("sac", "pendulum-swingup"): {
        "steps": 600_000,
        "action_repeat": 4,  # without it, half the starts never swing up
        "anneal": True,
        "learning_rate": 3e-3,
        "gamma": 0.98,
        "target_rate": 0.02,
        "num_envs": 16,
        "num_updates": 80,
        "warmup_steps": 16_000,
        "hidden_sizes": [64, 64],
    },
    ("ppo", "reacher-easy"): {
        "steps": 20_000_000,
        "action_repeat": 4,
        "learning_rate": 2e-3,
        "gamma": 0.97,
        "gae_lambda": 0.9,
        "num_envs": 128,
        "num_steps": 250,
        "num_epochs": 3,
    },
    ("ppo", "ball_in_cup-catch"): {"steps": 5_000_000},
    ("ppo", "walker-walk"): {
        "steps": 16_000_000,
        "action_repeat": 2,
        "learning_rate": 2e-3,
        "gamma": 0.98,
        "gae_lambda": 0.9,
        "entropy_cost": 0.003,
        "num_envs": 128,
        "num_steps": 250,
    },
    ("ppo", "cheetah-run"): {"steps": 5_000_000, "entropy_cost": 0.001},
}


def of(agent: str, task: str) -> dict[str, Any]:
    return _ANY_TASK[agent] | _TUNED.get((agent, task), {})


def agent_for(task: str) -> str:
    """The first that is tuned for it."""
    return next((agent for agent, name in _TUNED if name == task), "ppo")
