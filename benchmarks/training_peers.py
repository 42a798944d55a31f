"""Training and scoring in dm_control itself."""

from __future__ import annotations

import itertools
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

EVALUATE_EVERY = 10 * 2048  # steps: ten of the peer's iterations


def score_apart(policy: str, task: str, episodes: int, core: int | None) -> tuple[float, float]:
    """`score_in_dm_control`, in a process of its own, on that `core` if one is given."""
    cores = os.sched_getaffinity(0) if core is None else {core}
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn, os.sched_setaffinity, (0, cores)) as pool:
        return pool.submit(score_in_dm_control, policy, task, episodes).result()


def score_in_dm_control(policy: str, task: str, episodes: int) -> tuple[float, float]:
    """The mean return of a saved policy's mode, with its standard error."""
    import jaxrl

    envs = [_load(*task.split("-"), seed) for seed in range(episodes)]
    predictor = jaxrl.RLPredictor.from_checkpoint(policy, envs[0])
    timesteps, returns = [env.reset() for env in envs], np.zeros(episodes)
    for step in itertools.count():
        if step % predictor.action_repeat == 0:
            names = timesteps[0].observation
            seen = {k: np.stack([x.observation[k] for x in timesteps]) for k in names}
            actions = predictor.predict(seen)["action"]
        timesteps = [env.step(action) for env, action in zip(envs, actions, strict=True)]
        returns += [timestep.reward for timestep in timesteps]
        if timesteps[0].last():
            break
    return returns.mean(), returns.std(ddof=1) / episodes**0.5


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
