"""What `jaxrl.train` starts from on each task. `benchmarks/training.py` measures their returns."""

from __future__ import annotations

from collections.abc import Mapping

Presets = Mapping[str, Mapping[str, object]]
"""Settings by the name of a task, or by "*" for every task."""

PPO: Presets = {
    "*": {"steps": 10_000_000, "anneal": True, "gamma": 0.99, "gae_lambda": 0.95},
    "cartpole-swingup": {"steps": 2_000_000, "gamma": 0.995, "gae_lambda": 0.99},
    "reacher-easy": {
        "steps": 20_000_000,
        "action_repeat": 4,
        "learning_rate": 2e-3,
        "gamma": 0.97,
        "gae_lambda": 0.9,
        "num_envs": 128,
        "num_steps": 250,
        "num_epochs": 3,
    },
    "ball_in_cup-catch": {"steps": 5_000_000},
    "walker-walk": {
        "steps": 16_000_000,
        "action_repeat": 2,
        "learning_rate": 2e-3,
        "gamma": 0.98,
        "gae_lambda": 0.9,
        "entropy_cost": 0.003,
        "num_envs": 128,
        "num_steps": 250,
    },
    "cheetah-run": {"steps": 5_000_000, "entropy_cost": 0.001},
}

SAC: Presets = {
    "*": {"steps": 500_000},
    "cartpole-swingup": {"steps": 100_000, "action_repeat": 2},
    "pendulum-swingup": {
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
}
