"""Logs whole episodes of a saved policy."""

from __future__ import annotations

from pathlib import Path
from typing import cast

import jax
import numpy as np

from jaxrl._core import files, memory, trees
from jaxrl._core.types import Json, StrPath
from jaxrl.agents import footprint
from jaxrl.agents.hyperparameters import check_count
from jaxrl.batch import SampleBatch
from jaxrl.checkpoints.saved_policy import Template
from jaxrl.control import wrapper_specs
from jaxrl.control.wrapper_specs import Wrappers
from jaxrl.multi_agent.batch import MultiAgentBatch, concat_samples
from jaxrl.serving import rescaling
from jaxrl.training import episodes as planning
from jaxrl.training import tasks
from jaxrl.training.tasks import Progress

_LOG_COPIES = 3  # the parts, the whole, and the table that is written


def collect(
    policy: StrPath,
    out: StrPath,
    *,
    episodes: int = 100,
    task: str | None = None,
    network: Template = None,
    steps: int = 1000,
    action_repeat: int | None = None,
    deterministic: bool = False,
    overwrite: bool = False,
    seed: int = 0,
    progress: Progress | None = None,
) -> dict[str, Json]:
    """Does what `jaxrl collect` does: writes the log `out`, of the saved policy in its task.

    Returns:
      A summary, with the number of `rows`, the episodes' mean `return`, and how many `diverged`.
    """
    from jaxrl.logs import writing  # which imports Arrow

    check_count("episodes", episodes)
    writing.writer_of(out := Path(out).expanduser())
    with files.drafting(out, overwrite) as draft:
        acting, env, task, _ = tasks.open_policy(policy, task, action_repeat, network)
        # Episodes must be independent, also of other logs' and of the truth at the same seed.
        key = jax.random.fold_in(jax.random.key(seed), trees.checksum(acting)[0])
        num_steps = planning.horizon(env, steps)
        size = 2 * memory.size_of(tasks.observation_spec(env)) + memory.size_of(env.action_spec())
        _check_memory(episodes, num_steps, size + footprint.OTHER_COLUMNS)
        key = jax.random.fold_in(jax.random.fold_in(key, episodes), steps)

        parts, specs = [], wrapper_specs.of(env)
        for part in planning.parts(key, episodes):
            found = planning.rollout(env, acting, part.key, part.num_envs, num_steps, deterministic)
            parts.append({x: _rows(batch, part, specs) for x, batch in found.items()})
            if progress:
                progress((part.done + part.wanted) / episodes)
        tables = {x: cast(SampleBatch, concat_samples(part[x] for part in parts)) for x in parts[0]}
        rows = next(iter(tables.values()))
        if "agent_index" in rows:  # all agents' episodes end together, so one's rows count steps
            rows = rows[rows["agent_index"] == rows["agent_index"][0]]
        writing.write_batch(
            draft, tables[""] if "" in tables else MultiAgentBatch(tables, rows.count)
        )
    rewards = np.concatenate([x["rewards"] for x in tables.values()], dtype=float)
    return {
        "policy": str(policy),
        "task": task,
        "seed": seed,
        "out": str(out),
        "episodes": episodes,
        "rows": len(rewards),
        "return": float(rewards.mean() * rows.count / episodes),
        "diverged": int(rows["diverged"].sum()),
    }


def _check_memory(episodes: int, steps: int, row_bytes: int) -> None:
    at_once, size = min(episodes, planning.AT_ONCE), steps * row_bytes
    running = {f"running {at_once:,} episodes of {steps:,} steps": at_once * size}
    memory.check(running, memory.of_device())
    kept = {f"keeping {episodes:,} episodes of {steps:,} steps": episodes * _LOG_COPIES * size}
    memory.check(kept, memory.of_host())


def _rows(batch: SampleBatch, part: planning.Part, wrappers: Wrappers) -> SampleBatch:
    """The wanted episodes, with columns that tell `ope` how their actions reached the task."""
    environments = np.arange(batch.shape[0]) // (batch.shape[0] // part.num_envs)
    is_first = np.asarray(planning.in_first_episode(batch))
    rows = jax.device_get(batch).flatten()[
        (is_first & (environments < part.wanted)[:, None]).ravel()
    ]
    rows = rows.replace(
        action_repeat=np.full(rows.count, wrapper_specs.action_repeat(wrappers), np.int32),
        timestep_override=np.full(rows.count, wrapper_specs.timestep_override(wrappers)),
    )
    if not jax.tree_util.all_leaves([rows["actions"]]):
        return rows
    scale, shift = rescaling.scale_and_shift(wrappers)
    return rows.replace(
        action_scale=np.full(rows["actions"].shape, scale, rows["rewards"].dtype),
        action_shift=np.full(rows["actions"].shape, shift, rows["rewards"].dtype),
    )
