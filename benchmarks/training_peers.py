"""Training and scoring in dm_control itself."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any

import numpy as np

EVALUATE_EVERY = 10 * 2048  # steps: ten of the peer's iterations


def score_in_dm_control(policy: Path, domain: str, task: str, episodes: int = 50) -> float:
    import jaxrl

    envs = [_load(domain, task, seed) for seed in range(episodes)]
    predictor = jaxrl.RLPredictor.from_checkpoint(policy, envs[0])
    timesteps, total = [env.reset() for env in envs], 0.0
    while not timesteps[0].last():
        seen = {
            k: np.stack([x.observation[k] for x in timesteps]) for k in timesteps[0].observation
        }
        actions = predictor.predict(seen)["action"]
        timesteps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        total += sum(timestep.reward for timestep in timesteps)
    return total / episodes


def stable_baselines3(goal: float, most_seconds: float) -> tuple[float, int, float]:
    """The seconds and steps of its default PPO, until its mode has that return, and its best one.

    Its imports and its evaluations are not timed.
    """
    from stable_baselines3 import PPO
    from stable_baselines3.common.evaluation import evaluate_policy

    model, test = PPO("MlpPolicy", _cartpole(0), seed=0, device="cpu"), _cartpole(1)
    seconds = best = 0.0
    while best < goal and seconds < most_seconds:
        start = time.perf_counter()
        model.learn(EVALUATE_EVERY, reset_num_timesteps=False)
        seconds += time.perf_counter() - start
        best = max(best, evaluate_policy(model, test, n_eval_episodes=3, warn=False)[0])
    return seconds, model.num_timesteps, best


def _cartpole(seed: int) -> Any:
    import gymnasium

    env = _load("cartpole", "swingup", seed, flat_observation=True)

    class Cartpole(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (5,), np.float64)
        action_space = gymnasium.spaces.Box(-1, 1, (1,))

        def reset(self, **_: Any) -> tuple[Any, ...]:
            return env.reset().observation["observations"], {}

        def step(self, action: np.ndarray) -> tuple[Any, ...]:
            timestep = env.step(action)
            return timestep.observation["observations"], timestep.reward, False, timestep.last(), {}

    return Cartpole()


def _load(domain: str, task: str, seed: int, **options: Any) -> Any:
    os.environ.setdefault("MUJOCO_GL", "disable")
    from dm_control import suite

    return suite.load(domain, task, {"random": seed}, options)
