"""Images by rays: their likeness to dm_control's, their speed, and what is learned from them.

The peers draw with OSMesa. A miss exits with 1.
"""

from __future__ import annotations

import ctypes
import ctypes.util
import functools
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import commands
from benchmarks.contenders import JaxrlSteps, Run
from benchmarks.timing import compare, meets, run_parts

SIDES, STATES = (64, 84), 20
MOST_ERROR, LEAST_SHARE = 8, 0.98  # of 255, and of the pixels
RICHEST = {"finger": "turn_hard", "fish": "swim", "manipulator": "insert_peg", "quadruped": "fetch"}
TIMES_ENVPOOL = {"cartpole-swingup": 50, "cheetah-run": 50, "walker-walk": 50, "humanoid-walk": 15}
GOOD, SECONDS, KEPT, EPISODES = 700, 1800, 0.9, 20  # on cartpole-swingup
GALLERY = Path("runs/pixels.png")
KINDS: tuple[dict[str, bool], ...] = {}, {"depth": True}, {"segmentation": True}


def likeness(_: int) -> bool:
    """Also draws `GALLERY`: for each domain, dm_control's image and then jaxrl's."""
    import PIL.Image

    import jaxrl

    print(
        "| domain | mean error | worst image | depth within 1% | same label |\n|---|" + "--:|" * 4
    )
    met, shown = [], []
    tasks = dict(jaxrl.suite.ALL_TASKS[::-1]) | RICHEST
    for domain, task in sorted(x for x in tasks.items() if x[0] != "dog"):
        (colours, depths, labels), pair = _compare_images(domain, task)
        shown.append(pair)
        figures = (
            f"{colours.mean():.1f}",
            f"{colours.max():.1f}",
            f"{depths.min():.1%}",
            f"{labels.min():.1%}",
        )
        print("|", " | ".join([domain, *figures]), "|", flush=True)
        met.append(meets(f"{domain}'s error", colours.max(), most=MOST_ERROR))
        met.append(meets(f"{domain}'s share", min(*depths, *labels), least=LEAST_SHARE))
    shown += [np.full_like(shown[0], 255)] * (-len(shown) % 4)
    rows = [np.hstack(shown[i : i + 4]) for i in range(0, len(shown), 4)]
    GALLERY.parent.mkdir(exist_ok=True)
    PIL.Image.fromarray(np.vstack(rows)).save(GALLERY, optimize=True)
    return all(met)


def _compare_images(domain: str, task: str) -> tuple[np.ndarray, np.ndarray]:
    """The three figures of each image, from states of four random episodes, and the last pair."""
    from dm_control import suite

    import jaxrl
    from benchmarks import parity

    theirs, rng, figures = suite.load(domain, task, {"random": 0}), np.random.default_rng(0), []
    drawn = parity.drawn_fields(theirs)
    physics = jaxrl.suite.load(domain, task, "native").physics
    for number in range(STATES):
        if number % 5 == 0:
            theirs.reset()
        action = rng.uniform(-1, 1, theirs.action_spec().shape)
        for _ in range(10 * (number % 5)):
            theirs.step(action)
        ours = parity.restore(physics, parity.snapshot(theirs, drawn)).forward()
        for side in SIDES:
            (a, b), (c, d), (e, f) = (
                [np.array(x.render(side, side, 0, **kind), float) for x in (theirs.physics, ours)]
                for kind in KINDS
            )
            figures.append(
                [
                    np.abs(a - b).mean(),
                    np.mean(np.abs(d / c - 1) <= 0.01),
                    (e == f).all(axis=-1).mean(),
                ]
            )
    theirs.physics.free()
    pair = np.pad(np.hstack([a, b]).astype(np.uint8), [(2, 2), (2, 2), (0, 0)], constant_values=255)
    return np.transpose(figures), pair


def speed(rounds: int) -> bool:
    print(
        "| task | steps a second | EnvPool's | ratio | bytes of buffers for each image |\n|---|"
        + "--:|" * 4
    )
    met = []
    for task, least in TIMES_ENVPOOL.items():
        contenders = {
            x.__name__: functools.partial(x, task) for x in (_jaxrl_steps, _envpool_steps)
        }
        ours, theirs = compare(contenders, rounds).values()
        ratio, held = ours.rate / theirs.rate, ours.buffer_megabytes * 1e6 / 256
        print(
            f"| {task} | {ours.rate:,.0f} | {theirs.rate:.0f} | {ratio:.0f} | {held:,.0f} |",
            flush=True,
        )
        met.append(meets(f"{task}'s ratio", ratio, least=least))
    return all(met)


def _jaxrl_steps(task: str) -> Run:
    import jaxrl

    env = jaxrl.suite.load(*task.split("-"))
    return JaxrlSteps.of(jaxrl.wrappers.pixels(env), num_envs=256, steps=100)


def _envpool_steps(task: str) -> Run:
    ctypes.CDLL(ctypes.util.find_library("OSMesa"), ctypes.RTLD_GLOBAL)
    import envpool

    name, cores = task.title().replace("-", "") + "-v1", len(os.sched_getaffinity(0))
    options: dict[str, Any] = {"from_pixels": True, "render_width": 64, "render_height": 64}
    env = envpool.make_dm(name, num_envs=4 * cores, num_threads=cores, **options)
    rng, shape = np.random.default_rng(0), (4 * cores, *env.action_spec().shape)
    env.reset()
    return lambda: int(np.count_nonzero(env.step(rng.uniform(-1, 1, shape)).step_type))


def learning(_: int) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        run = commands.train("cartpole-swingup", 1, Path(folder), "--pixels")
        ours, theirs = commands.evaluate(run), _score_on_opengl(run.policy)
    print(f"After {run.steps:,} steps and {run.seconds:.0f} s, the return is {ours:.0f}.")
    error = theirs.std(ddof=1) / EPISODES**0.5
    print(f"In dm_control, on its images, it is {theirs.mean():.0f} ± {error:.1f}.")
    return all([
        meets("The return", ours, least=GOOD),
        meets("The time", run.seconds, most=SECONDS),
        meets("The share that is kept", theirs.mean() / ours, least=KEPT),
    ])  # fmt: skip


def _score_on_opengl(policy: str) -> np.ndarray:
    from dm_control import suite

    import jaxrl

    predictor, returns = jaxrl.RLPredictor.from_checkpoint(policy), np.zeros(EPISODES)
    env, ((_, (depth, *size, _)),) = (
        suite.load("cartpole", "swingup", {"random": 0}),
        predictor.policy.layout,
    )
    for episode in range(EPISODES):
        timestep, frames = env.reset(), list[np.ndarray]()
        while not timestep.last():
            image = env.physics.render(*size, 0).copy()
            frames = [*(frames or [image] * depth)[1:], image]
            (action,) = predictor.predict({"pixels": np.stack(frames)[None]})["action"]
            for _ in range(predictor.action_repeat):
                timestep = env.step(action)
                returns[episode] += timestep.reward
    env.physics.free()
    return returns


if __name__ == "__main__":
    os.environ["MUJOCO_GL"] = "osmesa"
    run_parts(__doc__, likeness, speed, learning, rounds=3)
