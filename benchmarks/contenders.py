"""Simulators under one interface: set one up, and get a function that runs it and counts steps.

Apart from stock MJX, each run is whole episodes under uniformly random actions, with their
observations, rewards and resets. Only real transitions are counted.
"""

from __future__ import annotations

import contextlib
import io
import os
from collections.abc import Callable
from typing import Any

import numpy as np

Run = Callable[[], int]
EPISODE_STEPS = 1000


def jaxrl_steps(
    domain: str,
    task: str,
    num_envs: int,
    engine: str = "auto",
    steps: int = EPISODE_STEPS,
    *,
    policy: str | None = None,
    staggered: bool = False,
) -> Run:
    """`vmap(env.step)` in a scan. With fewer `steps`, a run is only part of an episode.

    Actions are sampled from the saved `policy`, if there is one. If `staggered`, each
    environment's episodes end at a time of their own.
    """
    import jax

    import jaxrl

    env = jaxrl.suite.load(domain, task, engine)
    actor = policy and jaxrl.load_policy(policy)

    def act(observations: Any, key: jax.Array) -> jax.Array:
        if not actor:
            return jax.random.uniform(key, (num_envs, *env.action_spec().shape), minval=-1)
        keys = jax.random.split(key, num_envs)
        return jax.vmap(lambda x, key: actor.distribution(x).sample(key))(observations, keys)

    def step(carry: Any, key: jax.Array) -> tuple[Any, Any]:
        state, timestep = jax.vmap(env.step)(carry[0], act(carry[1].observation, key))
        return (state, timestep), (timestep.reward.sum(), (~timestep.first()).sum())

    def episode(carry: Any, key: jax.Array) -> Any:
        calls = steps + (steps == EPISODE_STEPS)  # the call after the last step resets
        return jax.lax.scan(step, carry, jax.random.split(key, calls))

    key = jax.random.key(0)
    state, timestep = jax.vmap(env.reset)(jax.random.split(key, num_envs))
    if staggered:
        state = state.replace(step_count=jax.random.randint(key, (num_envs,), 0, EPISODE_STEPS))
    carry = state, timestep  # the whole time step is carried, so that none of it is dead code
    compiled = jax.jit(episode).lower(carry, key).compile()

    def run() -> int:
        nonlocal carry, key
        key = jax.random.fold_in(key, 1)
        carry, (_, transitions) = compiled(carry, key)
        return int(np.sum(transitions))

    return run


def envpool_steps(domain: str, task: str, num_envs: int) -> Run:
    import envpool

    from jaxrl.devices import usable_cores

    name = f"{domain}_{task}".title().replace("_", "") + "-v1"
    env, rng = (
        envpool.make_dm(name, num_envs=num_envs, num_threads=usable_cores()),
        np.random.default_rng(0),
    )
    shape = (num_envs, *env.action_spec().shape)
    env.reset()

    def run() -> int:
        timesteps = (env.step(rng.uniform(-1, 1, shape)) for _ in range(EPISODE_STEPS + 1))
        return sum(int(np.count_nonzero(timestep.step_type)) for timestep in timesteps)

    return run


def dm_control_steps(domain: str, task: str) -> Run:
    """One environment on one thread, which is all that dm_control offers."""
    os.environ.setdefault("MUJOCO_GL", "disable")
    from dm_control import suite

    env, rng = suite.load(domain, task), np.random.default_rng(0)
    shape = env.action_spec().shape

    def run() -> int:
        env.reset()
        return sum(not env.step(rng.uniform(-1, 1, shape)).first() for _ in range(EPISODE_STEPS))

    return run


def stock_mjx_steps(domain: str, task: str, num_envs: int, steps: int = 10) -> Run:
    """`mjx.step` alone, a few control steps a run: whole episodes would take minutes."""
    import jax

    with contextlib.redirect_stdout(io.StringIO()):
        from mujoco import mjx

    from benchmarks.parity import load_reference

    reference = load_reference(domain, task)
    reference.reset()
    mj = reference.physics.model.ptr
    mj.opt.enableflags = 0  # MJX refuses the energy flag
    model, substeps = mjx.put_model(mj), round(reference.control_timestep() / mj.opt.timestep)

    def step(data: Any, key: jax.Array) -> tuple[Any, None]:
        data = data.replace(ctrl=jax.random.uniform(key, (mj.nu,), minval=-1))
        return jax.lax.fori_loop(0, substeps, lambda _, d: mjx.step(model, d), data), None

    scan = jax.vmap(lambda data, key: jax.lax.scan(step, data, jax.random.split(key, steps))[0])
    keys = jax.random.split(jax.random.key(0), num_envs)
    start = mjx.make_data(mj).replace(qpos=jax.numpy.asarray(reference.physics.data.qpos))
    data = jax.vmap(lambda _: start)(keys)
    compiled = jax.jit(scan).lower(data, keys).compile()

    def run() -> int:
        nonlocal data
        data = jax.block_until_ready(compiled(data, keys))
        return num_envs * steps

    return run
