"""The work of `jaxrl render`: run an episode, and draw and encode it a frame at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from rich import progress
from rich.console import Console

from jaxrl._core import memory
from jaxrl.batch.rollouts import Carry, unroll
from jaxrl.multi_agent import rollouts
from jaxrl.multi_agent.splitting import Split
from jaxrl.physics import rendering
from jaxrl.training import tasks, video

_unroll_team = jax.jit(rollouts.run, static_argnames=("num_steps", "deterministic"))


def run(
    path: Path,
    out: Path,
    overwrite: bool,
    task: str | None,
    action_repeat: int | None,
    steps: int,
    seed: int,
    camera: int | str | None,
    size: tuple[int, int],
    console: Console,
) -> dict[str, Any]:
    """Writes the video `out`, and returns a summary of the episode."""
    with video.writer(out, *size, overwrite) as file:
        policy, env, task, _ = tasks.open_policy(path, task, action_repeat)
        advance: Any = _unroll_team if isinstance(env, Split) else unroll
        period = tasks.unsplit(env).control_timestep()
        stride = math.ceil(round(file.shortest_frame / period, 6))
        count = math.ceil(min(steps, tasks.unsplit(env).step_limit) / stride)
        what = f"{count:,} frames of {size[0]:,} by {size[1]:,} pixels"
        memory.check({what: file.bytes_held(count) * math.prod(size)}, memory.of_host())
        summary: dict[str, Any] = {"command": "render", "task": task, "seed": seed, "out": str(out)}
        summary |= {"return": 0.0, "steps": 0, "diverged": False}

        def frames() -> Iterator[video.Frame]:
            start_key, key = jax.random.split(jax.random.key(seed))
            carry, ended = Carry.start(tasks.unsplit(env), start_key, num_envs=1), False
            with (
                rendering.renderer(carry.state.physics, camera, *size) as draw,
                progress.Progress(console=console, transient=True) as bar,
            ):
                filming = bar.add_task("Rendering", total=steps)
                while not ended and summary["steps"] < steps:
                    (image,) = draw(carry.state.physics)
                    carry, batch = advance(env, policy, carry, key, stride, deterministic=True)
                    batch = jax.device_get(batch)
                    (ends,) = np.nonzero((batch["terminateds"] | batch["truncateds"])[0])
                    count = min(stride, steps - summary["steps"], *(ends + 1).tolist())
                    ended = bool(ends.size)
                    summary["steps"] += count
                    summary["return"] += float(batch["rewards"][0, :count].sum())
                    summary["diverged"] = bool(batch["diverged"][0, count - 1])
                    bar.advance(filming, count)
                    yield image

        file.write(frames(), stride * period)
    return summary | {"seconds": round(math.ceil(summary["steps"] / stride) * stride * period, 6)}
