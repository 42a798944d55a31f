"""Films an episode of a saved policy, drawing and encoding a frame at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxrl._core import memory
from jaxrl._core.types import Json, StrPath
from jaxrl.batch.rollouts import Carry, unroll
from jaxrl.checkpoints.saved_policy import Template
from jaxrl.multi_agent import rollouts
from jaxrl.multi_agent.splitting import Split
from jaxrl.training import episodes, tasks, video
from jaxrl.training.tasks import Progress

_unroll_team = jax.jit(rollouts.run, static_argnames=("num_steps", "deterministic"))


def film(
    policy: StrPath,
    out: StrPath,
    *,
    task: str | None = None,
    network: Template = None,
    steps: int = 1000,
    action_repeat: int | None = None,
    seed: int = 0,
    camera: int | str | None = None,
    width: int = 320,
    height: int = 240,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> dict[str, Json]:
    """Does what `jaxrl render` does: writes a `.gif` or `.mp4` of the saved policy's mode.

    Returns:
      A summary: the episode's `return`, `steps` and whether it `diverged`; the film's `seconds`.
    """
    from jaxrl.physics import MujocoPhysics, rendering  # which imports MuJoCo

    with video.writer(Path(out).expanduser(), width, height, overwrite) as file:
        acting, env, task, _ = tasks.open_policy(policy, task, action_repeat, network)
        if not isinstance(getattr(tasks.unsplit(env), "physics", None), MujocoPhysics):
            raise ValueError(f"Only a task on MujocoPhysics can be filmed, and {task} is none.")
        advance: Any = _unroll_team if isinstance(env, Split) else unroll
        period, steps = tasks.unsplit(env).control_timestep(), episodes.horizon(env, steps)
        stride = math.ceil(round(file.shortest_frame / period, 6))
        count = math.ceil(steps / stride)
        what = f"{count:,} frames of {width:,} by {height:,} pixels"
        memory.check({what: file.bytes_held(count) * width * height}, memory.of_host())
        summary: dict[str, Json] = {"task": task, "seed": seed, "out": str(out)}
        summary |= {"return": 0.0, "steps": 0, "diverged": False}

        def frames() -> Iterator[video.Frame]:
            start_key, key = jax.random.split(jax.random.key(seed))
            carry, ended = Carry.start(tasks.unsplit(env), start_key, num_envs=1), False
            with rendering.renderer(carry.state.physics, camera, width, height) as draw:
                while not ended and summary["steps"] < steps:
                    (image,) = draw(carry.state.physics)
                    carry, batch = advance(env, acting, carry, key, stride, deterministic=True)
                    batch = jax.device_get(batch)
                    (ends,) = np.nonzero((batch["terminateds"] | batch["truncateds"])[0])
                    count = min(stride, steps - summary["steps"], *(ends + 1).tolist())
                    ended = bool(ends.size)
                    summary["steps"] += count
                    summary["return"] += float(batch["rewards"][0, :count].sum())
                    summary["diverged"] = bool(batch["diverged"][0, count - 1])
                    if progress:
                        progress(summary["steps"] / steps)
                    yield image

        file.write(frames(), stride * period)
    return summary | {"seconds": round(math.ceil(summary["steps"] / stride) * stride * period, 6)}
