"""Holds one control step against dm_control's, from states along dm_control's own episodes."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

import jaxrl

Record = dict[str, np.ndarray]
"""Arrays with a row per step: the state before it, its action, and what dm_control returned."""

STATE = ("qpos", "qvel", "qacc_warmstart")
LIMITS = {
    "native": {100: 1e-3},
    "fused": {50: 1e-4, 99: 1e-2},
    "mjx": {50: 1e-4, 99: 1e-2},
    "warp": {50: 1e-4, 99: 1e-2},
}
"""For each engine, the largest error allowed at each percentile."""


def load_reference(domain: str, task: str, seed: int = 0, **options: Any) -> Any:
    os.environ.setdefault("MUJOCO_GL", "disable")
    from dm_control import suite

    return suite.load(domain, task, {"random": seed}, options)


def record(domain: str, task: str, episodes: int = 4, stride: int = 8, **options: Any) -> Record:
    """Every `stride`-th step of whole episodes, under random actions held for random times."""
    env, rng, rows = load_reference(domain, task, **options), np.random.default_rng(0), []
    spec = env.action_spec()
    for episode in range(episodes):
        timestep, count = env.reset(), 0
        while not timestep.last():
            if count == 0 or rng.random() < 0.25 ** (episode % 3):
                action = rng.uniform(spec.minimum, spec.maximum)
            before = {name: getattr(env.physics.data, name).copy() for name in STATE}
            timestep = env.step(action)
            if count % stride == 0:
                rows.append(before | {"action": action} | _outputs(timestep))
            count += 1
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def errors(env: jaxrl.Environment, expected: Record) -> np.ndarray:
    """For each recorded step, the worst |error| / (1 + |value|) in the observation and reward."""

    def step(fields: Record, action: jax.Array) -> dict[str, jax.Array]:
        # The start of an episode costs a compile that one step has no need of.
        shapes, _ = jax.eval_shape(env.reset, jax.random.key(0))
        blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        state = blank.replace(physics=env.physics.with_data(**fields), task=env.task)
        return _outputs(env.step(state, action)[1])

    actual = jax.jit(jax.vmap(step))({name: expected[name] for name in STATE}, expected["action"])
    if actual.keys() != expected.keys() - {*STATE, "action"}:
        raise ValueError(f"The outputs {list(actual)} are not those of dm_control.")
    return worst_error(actual, expected)


def worst_error(actual: Mapping[str, Any], expected: Mapping[str, Any]) -> np.ndarray:
    worst = []
    for name, values in actual.items():
        if values.shape != expected[name].shape:
            raise ValueError(f"{name} has shape {values.shape}, not {expected[name].shape}.")
        relative = np.abs(np.asarray(values) - expected[name]) / (1 + np.abs(expected[name]))
        worst.append(relative.reshape(len(relative), -1).max(axis=1))
    return np.max(worst, axis=0)


def passes(engine: str, step_errors: np.ndarray) -> bool:
    return all(np.percentile(step_errors, q) <= limit for q, limit in LIMITS[engine].items())


def _outputs(timestep: Any) -> dict[str, Any]:
    observation = {f"observation.{name}": x for name, x in timestep.observation.items()}
    return observation | {"reward": timestep.reward}
