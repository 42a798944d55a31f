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

from jaxrl import messages, rendering, suite, wrappers
from jaxrl.collect import Carry, unroll
from jaxrl.control import Environment
from jaxrl.io import checkpoint, video
from jaxrl.policies import MLPPolicy


def run(
    path: Path,
    out: Path,
    task: str | None,
    action_repeat: int,
    steps: int,
    seed: int,
    camera: int | str | None,
    size: tuple[int, int],
    console: Console,
) -> dict[str, Any]:
    """Writes the video `out`, and returns a summary of the episode."""
    with video.writer(out, *size) as file:
        policy = checkpoint.load_policy(path)
        if not (task := task or checkpoint.saved_task(path)):
            raise ValueError(
                f"The policy at {path} names no task. Give --task one from `jaxrl list`."
            )
        env = _load(task)
        _check_fit(policy, env, task)
        if action_repeat > 1:
            env = wrappers.repeat_action(env, action_repeat)
        period = env.control_timestep()
        stride = math.ceil(round(file.shortest_frame / period, 6))
        summary: dict[str, Any] = {"command": "render", "task": task, "seed": seed, "out": str(out)}
        summary |= {"return": 0.0, "steps": 0, "diverged": False}

        def frames() -> Iterator[video.Frame]:
            start_key, key = jax.random.split(jax.random.key(seed))
            carry, ended = Carry.start(env, start_key, num_envs=1), False
            with (
                rendering.renderer(carry.state.physics, camera, *size) as draw,
                progress.Progress(console=console, transient=True) as bar,
            ):
                filming = bar.add_task("Rendering", total=steps)
                while not ended and summary["steps"] < steps:
                    (image,) = draw(carry.state.physics)
                    carry, batch = unroll(env, policy, carry, key, stride, deterministic=True)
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


def _load(task: str) -> Environment:
    tasks = {"-".join(names): names for names in suite.ALL_TASKS}
    if task not in tasks:
        raise ValueError(messages.unknown("task", task, tasks))
    return suite.load(*tasks[task])


def _check_fit(policy: MLPPolicy, env: Environment, task: str) -> None:
    fitting = MLPPolicy.create(env.observation_spec(), env.action_spec(), jax.random.key(0), ())
    given, needed = ((dict(x.layout), x.log_scale.shape) for x in (policy, fitting))
    if given != needed:
        raise ValueError(
            f"The policy does not fit {task}. Its observation and action have the shapes "
            f"{given[0]} and {given[1]}, and the task's have {needed[0]} and {needed[1]}."
        )
    unbounded = np.array([-np.inf, np.inf])
    bounds, limits = (np.array(x.bounds or unbounded, np.float32) for x in (policy, fitting))
    if not np.array_equal(bounds, limits):
        raise ValueError(
            f"The policy does not fit {task}. Its actions lie between {bounds[0]} and {bounds[1]}, "
            f"and the task's between {limits[0]} and {limits[1]}."
        )
