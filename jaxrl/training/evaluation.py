"""The returns of a policy, by simulation."""

from __future__ import annotations

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxrl import wrappers
from jaxrl._core import importing, memory
from jaxrl._core.types import EnvLike, Json, StrPath
from jaxrl.agents.hyperparameters import check_count
from jaxrl.checkpoints.saved_policy import Template, as_offers
from jaxrl.control import Environment, foreign, wrapper_specs
from jaxrl.multi_agent import MultiAgentEnvironment
from jaxrl.multi_agent.splitting import Split
from jaxrl.policies import Policy
from jaxrl.policies.base import wrappers_of
from jaxrl.training import episodes as planning
from jaxrl.training import tasks
from jaxrl.training.tasks import Progress

Scores = dict[str, jax.Array]

_STEP_BYTES, _EPISODE_BYTES = 16, 64  # what is kept of each, with its copies


def evaluate(
    env: EnvLike,
    policy: Policy,
    key: jax.Array,
    episodes: int = 100,
    *,
    deterministic: bool = True,
    gamma: ArrayLike = 0.99,
    steps: int | None = None,
) -> Scores:
    """Runs whole episodes of a policy. It is pure, so it works under `jit` and `vmap`.

    Args:
      env: an environment, or the name of a task such as "cartpole-swingup" or "file.py:factory".
        If it has no wrappers, it gets those that the policy was trained with.
      policy: for several agents, a `JointPolicy`. A reward is then the mean of theirs.
      key: decides the starts, which are the same for every policy, and the samples.
      episodes: how many.
      deterministic: whether to act by the policy's mode, or else by its samples.
      gamma: the discount of `values`.
      steps: where an episode is cut. By default, one without a time limit is, after 1,000.

    Returns:
      Arrays [episodes]: the `returns`, the discounted `values`, the `lengths` in steps, and
      whether each episode `diverged`, or was `cut` before its end.
    """
    if not isinstance(policy, Policy):
        raise TypeError(f"policy must be a jaxrl.Policy, not {policy!r}.")
    if isinstance(env, str):
        env = tasks.load(env, wrappers_of(policy) if importing.is_name(env) else ())
    env = _as_trained(env, policy)
    return simulate(env, policy, key, episodes, deterministic, gamma, steps)


def simulate(
    env: EnvLike,
    policy: Policy,
    key: jax.Array,
    episodes: int,
    deterministic: bool = True,
    gamma: ArrayLike = 0.99,
    steps: int | None = None,
) -> Scores:
    """`evaluate`, in `env` exactly as it is."""
    steps = planning.horizon(env, steps)
    check_memory(episodes, steps)
    found = [
        jax.tree.map(
            lambda x, n=part.wanted: x[:n],
            _score(adopt(env), policy, part.key, gamma, part.num_envs, steps, deterministic),
        )
        for part in planning.parts(key, episodes)
    ]
    return jax.tree.map(lambda *x: jnp.concatenate(x), *found)


def evaluate_saved(
    paths: Sequence[StrPath],
    *,
    episodes: int = 100,
    gamma: float = 0.99,
    task: str | None = None,
    network: Template = None,
    steps: int = 1000,
    action_repeat: int | None = None,
    deterministic: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> dict[str, Json]:
    """What `jaxrl evaluate --json` prints, which `ope.compare` takes as the truth.

    Each saved policy runs in its task, as it was trained, from the same starts. Its row of
    `policies` has the mean `return` of its mode, and the mean `value` of its samples or, if
    `deterministic`, of its mode, each with a standard error.
    """
    check_count("episodes", episodes, least=2)
    offers = as_offers(network)
    opened = [tasks.open_policy(path, task, action_repeat, offers) for path in paths]
    rows, key = list[dict[str, Json]](), jax.random.key(seed)
    for path, (policy, env, name, fingerprint) in zip(paths, opened, strict=True):
        by_mode = {
            x: simulate(env, policy, key, episodes, x, gamma, steps) for x in {True, deterministic}
        }
        row: dict[str, Json] = {"policy": str(path), "fingerprint": fingerprint, "task": name}
        row |= {
            "horizon": planning.horizon(env, steps),
            "diverged": sum(int(x["diverged"].sum()) for x in by_mode.values()),
            "action_repeat": wrapper_specs.action_repeat(wrapper_specs.of(env)),
        }
        figures = {"return": by_mode[True]["returns"], "value": by_mode[deterministic]["values"]}
        for figure, values in figures.items():
            row[figure], row[f"{figure}_standard_error"] = mean_and_error(values)
        rows.append(row)
        if progress:
            progress(len(rows) / len(paths))
    repeats = {row["action_repeat"] for row in rows}
    return {
        "seed": seed,
        "episodes": episodes,
        "action_repeat": repeats.pop() if len(repeats) == 1 else None,
        "deterministic": deterministic,
        "gamma": gamma,
        "policies": rows,
    }


def check_memory(episodes: int, steps: int) -> None:
    check_count("episodes", episodes)
    at_once = min(episodes, planning.AT_ONCE)
    needs = {
        f"running {at_once:,} episodes of {steps:,} steps": at_once * steps * _STEP_BYTES,
        f"keeping {episodes:,} episodes": episodes * _EPISODE_BYTES,
    }
    memory.check(needs, memory.of_device())


def mean_and_error(values: ArrayLike) -> tuple[float, float]:
    """The mean, and its standard error."""
    sample = np.asarray(values, float)
    return float(sample.mean()), float(sample.std(ddof=1) / math.sqrt(sample.size))


def adopt(env: EnvLike) -> EnvLike:
    """`env` as a pytree, which `jit` can take."""
    return env if isinstance(env, MultiAgentEnvironment) else foreign.adopt(env)


def _as_trained(env: EnvLike, policy: Policy) -> EnvLike:
    if isinstance(env, Split):
        return env.replace(unsplit=_as_trained(env.unsplit, policy))
    own, given = (
        wrapper_specs.without(x, wrapper_specs.OPTIONS)
        for x in (wrappers_of(policy), wrapper_specs.of(env))
    )
    return wrappers.apply(env, own) if isinstance(env, Environment) and not given else env


@jax.jit(static_argnames=("num_envs", "num_steps", "deterministic"))
def _score(
    env: EnvLike,
    policy: Policy,
    key: jax.Array,
    gamma: ArrayLike,
    num_envs: int,
    num_steps: int,
    deterministic: bool,
) -> Scores:
    batches = planning.rollout(env, policy, key, num_envs, num_steps, deterministic).values()
    by_agent = [x["rewards"].reshape(num_envs, -1, num_steps) for x in batches]
    batch = next(iter(batches))
    batch = batch.from_trees(jax.tree.map(lambda x: x[:: len(x) // num_envs], dict(batch)))
    counts = planning.in_first_episode(batch)  # all agents' episodes end together
    rewards = jnp.where(counts, jnp.concatenate(by_agent, axis=1).mean(axis=1), 0)
    return {
        "returns": rewards.sum(axis=1),
        "values": jnp.sum(rewards * gamma ** batch["t"].astype(rewards.dtype), axis=1),
        "lengths": counts.sum(axis=1),
        "diverged": jnp.any(counts & batch["diverged"], axis=1),
        "cut": ~jnp.any(batch["terminateds"] | batch["truncateds"], axis=1),
    }
