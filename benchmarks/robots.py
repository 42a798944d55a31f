"""Two real quadrupeds, unmodified: `auto` beside `native`, and beside C MuJoCo's own steps.

The Go2's scene is `robots/go2/scene.xml` under `$JAXRL_TEST_DATA`. A missed target exits with 1.
"""

from __future__ import annotations

import argparse
import importlib.metadata
import os
import sys
from functools import partial
from pathlib import Path
from typing import Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from dm_env import specs
from flax import struct

import jaxrl
from benchmarks import parity
from benchmarks.contenders import JaxrlSteps
from benchmarks.timing import compare, meets

ROBOTS = ("go2", "barkour")
MODES = {"standing": 0.1, "falling": 1.0}
"""The radians, either way, within which each joint's target is drawn anew at every step."""

SUBSTEPS, EPISODE_STEPS, NUM_ENVS = 10, 100, 256
TIMES_NATIVE, SETUP_SECONDS = 4, 120
_STIFFNESS, _DAMPING = 40.0, 1.0  # for a robot whose motors take torques


class Pose(jaxrl.Task):
    """The action moves the joints' targets from the first keyframe's, by up to `reach` radians."""

    reach: float
    has_servos: bool = struct.field(pytree_node=False)

    def initialize_episode(
        self, physics: jaxrl.MujocoPhysics, key: jax.Array
    ) -> tuple[Self, jaxrl.MujocoPhysics]:
        start = jnp.append(jax.random.uniform(key, (2,), minval=-1), 0.06)
        physics = physics.keyframe(0)
        return self, physics.with_data(qpos=physics.data.qpos.at[:3].add(start))

    def before_step(
        self, action: jax.Array, physics: jaxrl.MujocoPhysics
    ) -> tuple[Self, jaxrl.MujocoPhysics]:
        model, data = physics.model, physics.data
        joints = model.actuator_trnid[:, 0]
        places, dofs = model.jnt_qposadr[joints], model.jnt_dofadr[joints]
        target = model.key_qpos[0, places] + self.reach * action
        torque = _STIFFNESS * (target - data.qpos[places]) - _DAMPING * data.qvel[dofs]
        return self, physics.set_control(target if self.has_servos else torque)

    def action_spec(self, physics: jaxrl.MujocoPhysics) -> specs.BoundedArray:
        return specs.BoundedArray((physics.model.nu,), np.float32, -1, 1)

    def get_observation(self, physics: jaxrl.MujocoPhysics) -> dict[str, jax.Array]:
        return {"position": physics.data.qpos, "velocity": physics.data.qvel}

    def get_reward(self, physics: jaxrl.MujocoPhysics) -> jax.Array:
        return physics.data.qpos[2]


def scene(name: str) -> Path:
    if name == "go2":
        return Path(os.environ.get("JAXRL_TEST_DATA", ""), "robots", "go2", "scene.xml")
    barkour = "mujoco/mjx/test_data/barkour_v0/assets/barkour_v0_mjx.xml"
    return Path(str(importlib.metadata.distribution("mujoco-mjx").locate_file(barkour)))


def environment(name: str, mode: str = "standing", engine: str = "auto") -> jaxrl.Environment:
    physics = jaxrl.MujocoPhysics.from_xml_path(scene(name), engine)
    task = Pose(MODES[mode], has_servos=bool(physics.model.actuator_biastype.any()))
    return jaxrl.Environment(physics, task, n_sub_steps=SUBSTEPS)


def record(name: str, task: Pose, episodes: int = 10) -> parity.Record:
    """The steps of C MuJoCo's episodes."""
    model = mujoco.MjModel.from_xml_path(str(scene(name)))
    rng, rows = np.random.default_rng(0), []
    host = jaxrl.MujocoPhysics.from_model(model, "native")
    control = jax.jit(lambda x, row: task.before_step(x, host.with_data(**row))[1].data.ctrl)
    for key in jax.random.split(jax.random.key(0), episodes):
        data = mujoco.MjData(model)
        data.qpos = task.initialize_episode(host, key)[1].data.qpos
        for action in rng.uniform(-1, 1, (EPISODE_STEPS // 2, model.nu)):
            row = {x: np.float32(getattr(data, x)) for x in parity.STATE}
            for field, values in (row | {"ctrl": control(action, row)}).items():
                setattr(data, field, values)
            mujoco.mj_step(model, data, SUBSTEPS)
            seen = {
                "observation.position": data.qpos.copy(),
                "observation.velocity": data.qvel.copy(),
            }
            rows.append(row | seen | {"action": action, "reward": data.qpos[2]})
    return parity.stack(rows)


def _steps(name: str, mode: str, engine: str) -> JaxrlSteps:
    return JaxrlSteps.of(environment(name, mode, engine), NUM_ENVS, EPISODE_STEPS)


def measure(name: str, mode: str, rounds: int) -> bool:
    timings = compare({x: partial(_steps, name, mode, x) for x in ("auto", "native")}, rounds)
    ours, theirs = timings.values()
    env = environment(name, mode)
    found = parity.errors(env, record(name, env.task))
    figures = ", ".join(f"{x:.0e}" for x in np.percentile(found, [50, 90, 99]))
    print(
        f"| {name}, {mode} | {ours.rate:,.0f} | {theirs.rate:,.0f} | {ours.rate / theirs.rate:.3g} "
        f"| {ours.setup_seconds:.0f} s | {figures} |",
        flush=True,
    )
    label = f"{name}, {mode}"
    return all(
        [
            meets(label, ours.rate / theirs.rate, least=TIMES_NATIVE),
            meets(f"{label}: set-up", ours.setup_seconds, most=SETUP_SECONDS),
            *(
                meets(f"{label}: the error at {q}%", np.percentile(found, q), most=limit)
                for q, limit in parity.LIMITS["fused"].items()
            ),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    present = [name for name in ROBOTS if scene(name).exists()]
    parser.add_argument("--robots", nargs="+", choices=present, default=present)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print(
        "| robot | auto, steps a second | native | to native | set-up | error: median, 90%, 99% |"
    )
    print("|---|--:|--:|--:|--:|--:|")
    met = [measure(name, mode, options.rounds) for name in options.robots for mode in MODES]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
