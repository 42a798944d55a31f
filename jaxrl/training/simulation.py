"""The work of `jaxrl collect` and `jaxrl evaluate`."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from rich import progress
from rich.console import Console

from jaxrl._core import files, trees
from jaxrl.batch import SampleBatch
from jaxrl.cli.common import refuse_to_replace
from jaxrl.control import wrapper_specs
from jaxrl.control.wrapper_specs import Wrappers
from jaxrl.logs import writing
from jaxrl.multi_agent.batch import MultiAgentBatch, concat_samples
from jaxrl.policies import Policy
from jaxrl.serving import rescaling
from jaxrl.training import tasks


@dataclasses.dataclass(frozen=True)
class Settings:
    task: str | None
    episodes: int
    steps: int
    action_repeat: int | None
    deterministic: bool
    seed: int


def collect(
    path: Path, out: Path, overwrite: bool, settings: Settings, console: Console
) -> dict[str, Any]:
    """Writes the log `out`, and returns a summary of it."""
    writing.writer_of(out)
    refuse_to_replace(out, overwrite)
    with files.drafting(out, overwrite) as draft:
        policy, env, task, _ = tasks.open_policy(path, settings.task, settings.action_repeat)
        tasks.check_memory(env, settings.episodes, settings.steps, is_logged=True)
        # Episodes must be independent, also of other logs' and of the truth at the same seed.
        key = jax.random.fold_in(jax.random.key(settings.seed), trees.checksum(policy)[0])
        key = jax.random.fold_in(jax.random.fold_in(key, settings.episodes), settings.steps)
        parts = _run(env, policy, key, settings, settings.deterministic, console)
        batch = concat_samples(_labelled(part, env.wrappers) for part in parts)
        writing.write_batch(draft, batch)
    return {
        "command": "collect",
        "policy": str(path),
        "task": task,
        "seed": settings.seed,
        "out": str(out),
        "episodes": settings.episodes,
        "rows": batch.agent_steps(),
        "return": float(tasks.returns(batch, 1.0).mean()),
        "diverged": int(tasks.steps_of(batch)["diverged"].sum()),
    }


def evaluate(
    paths: Sequence[Path], gamma: float, settings: Settings, console: Console
) -> dict[str, Any]:
    """Every policy meets the same starts, so that their differences are less noisy."""
    opened = [tasks.open_policy(path, settings.task, settings.action_repeat) for path in paths]
    for one in opened:
        tasks.check_memory(one.env, settings.episodes, settings.steps)
    rows = []
    for path, (policy, env, task, fingerprint) in zip(paths, opened, strict=True):
        figures: dict[str, list[float]] = {"return": [], "value": []}
        diverged, horizon = 0, min(settings.steps, tasks.unsplit(env).step_limit)
        for mode in {True, settings.deterministic}:
            for part in _run(env, policy, jax.random.key(settings.seed), settings, mode, console):
                diverged += int(tasks.steps_of(part)["diverged"].sum())
                if mode:
                    figures["return"] += tasks.returns(part, 1.0).tolist()
                if mode == settings.deterministic:
                    figures["value"] += tasks.returns(part, gamma).tolist()
        row: dict[str, Any] = {"policy": str(path), "fingerprint": fingerprint}
        row |= {"task": task, "horizon": horizon, "diverged": diverged}
        row["action_repeat"] = wrapper_specs.action_repeat(env.wrappers)
        for name, values in figures.items():
            row[name], row[f"{name}_standard_error"] = tasks.mean_and_error(values)
        rows.append(row)
    summary = {"command": "evaluate", "seed": settings.seed, "episodes": settings.episodes}
    repeats = {row["action_repeat"] for row in rows}
    shared = repeats.pop() if len(repeats) == 1 else None
    summary |= {"action_repeat": shared, "deterministic": settings.deterministic}
    return summary | {"gamma": gamma, "policies": rows}


def _labelled(batch: Any, wrappers: Wrappers) -> tasks.Batch:
    """With the columns that tell `jaxrl ope` how the logged actions reached the task."""
    scale, shift = rescaling.scale_and_shift(wrappers)

    def label(rows: SampleBatch) -> SampleBatch:
        return rows.replace(
            action_repeat=np.full(rows.count, wrapper_specs.action_repeat(wrappers), np.int32),
            timestep_override=np.full(rows.count, wrapper_specs.timestep_override(wrappers)),
            action_scale=np.full(rows["actions"].shape, scale, rows["rewards"].dtype),
            action_shift=np.full(rows["actions"].shape, shift, rows["rewards"].dtype),
        )

    if isinstance(batch, SampleBatch):
        return label(batch)
    tables = {name: label(rows) for name, rows in batch.policy_batches.items()}
    return MultiAgentBatch(tables, batch.env_steps())


def _run(
    env: tasks.Simulation,
    policy: Policy,
    key: jax.Array,
    settings: Settings,
    mode: bool,
    console: Console,
) -> Iterator[tasks.Batch]:
    with progress.Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        running = bar.add_task("Simulating", total=settings.episodes)
        for part in tasks.episodes(env, policy, key, settings.episodes, settings.steps, mode):
            bar.advance(running, int(np.sum(tasks.steps_of(part)["t"] == 0)))
            yield part
