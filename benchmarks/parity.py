"""Holds one control step against dm_control's, from states along dm_control's own episodes."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

import jaxrl

Record = dict[str, np.ndarray]
"""Arrays with a row per step: the state before it, the fields of the model that were drawn for its
episode, its action, and what dm_control returned."""

STATE = ("qpos", "qvel", "act", "qacc_warmstart")
DRAWN = ("geom_pos", "site_pos", "body_pos", "body_quat", "wrap_prm", "light_pos", "hfield_data")
"""The fields of a model that some task draws anew for each episode."""
MOST_STEPS = 1000  # of an episode; only lqr's are longer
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

    env = suite.load(domain, task, {"random": seed}, options)
    # New terrain is sent to the renderer, and merely asking for that raises without OpenGL.
    env.physics.__class__ = type("Headless", (type(env.physics),), {"contexts": None})
    return env


def drawn_fields(reference: Any) -> tuple[str, ...]:
    """Those of `DRAWN` that differ between the next two episodes of a dm_control environment."""
    models = []
    for _ in range(2):
        reference.reset()
        models.append({name: getattr(reference.physics.model, name).copy() for name in DRAWN})
    return tuple(name for name in DRAWN if not np.array_equal(*(m[name] for m in models)))


def snapshot(reference: Any, drawn: Sequence[str]) -> Record:
    """What `restore` needs to put a simulation where a dm_control environment's is."""
    data, model = reference.physics.data, reference.physics.model
    state = {name: getattr(data, name).copy() for name in STATE}
    return state | {name: getattr(model, name).copy() for name in drawn}


def impose(reference: Any, row: Mapping[str, Any]) -> None:
    """Puts a dm_control environment in the state of a snapshot, rounded to float32."""
    for name, values in row.items():
        owner = reference.physics.model if name in DRAWN else reference.physics.data
        getattr(owner, name)[:] = np.asarray(values, np.float32)
    reference.physics.after_reset()


def restore(physics: jaxrl.MujocoPhysics, row: Mapping[str, Any]) -> jaxrl.MujocoPhysics:
    physics = physics.with_model(**{name: row[name] for name in DRAWN if name in row})
    return physics.with_data(**{name: row[name] for name in STATE})


def record(domain: str, task: str, episodes: int = 4, stride: int = 8, **options: Any) -> Record:
    """Every `stride`-th step of whole episodes, under random actions held for random times."""
    env, rng, rows = load_reference(domain, task, **options), np.random.default_rng(0), []
    drawn, spec = drawn_fields(env), env.action_spec()
    env.task.random.seed(0)
    low, high = (np.where(np.abs(x) < 1e10, x, np.sign(x)) for x in (spec.minimum, spec.maximum))
    for episode in range(episodes):
        env.reset()
        # Some starts are exactly on the point of touching (toes on the floor, a ball in its cup),
        # where the last bit decides. Both simulations must have the same one.
        impose(env, snapshot(env, drawn))
        for count in range(MOST_STEPS):
            if count == 0 or rng.random() < 0.25 ** (episode % 3):
                action = rng.uniform(low, high, spec.shape)
            before = snapshot(env, drawn)
            timestep = env.step(action)
            if count % stride == 0:
                rows.append(before | {"action": action} | outputs(timestep))
            if timestep.last():
                break
    return stack(rows)


def stack(rows: Sequence[Mapping[str, Any]]) -> Record:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def errors(env: jaxrl.Environment, expected: Record) -> np.ndarray:
    """For each recorded step, the worst |error| / (1 + |value|) in the observation and reward."""

    def step(row: Record) -> dict[str, jax.Array]:
        # The start of an episode costs a compile that one step has no need of.
        shapes, _ = jax.eval_shape(env.reset, jax.random.key(0))
        blank = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
        state = blank.replace(physics=restore(env.physics, row), task=env.task)
        return outputs(env.step(state, row["action"])[1])

    inputs = {name: x for name, x in expected.items() if name in (*STATE, *DRAWN, "action")}
    actual = jax.jit(jax.vmap(step))(inputs)
    if actual.keys() != expected.keys() - inputs.keys():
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


def outputs(timestep: Any) -> dict[str, Any]:
    observation = {f"observation.{name}": x for name, x in timestep.observation.items()}
    return observation | {"reward": timestep.reward}
