"""Simulators under one interface: set one up, and get a function that runs it and counts steps.

Apart from stock MJX, each run is whole episodes under uniformly random actions, with their
observations, rewards and resets. Only real transitions are counted.
"""

from __future__ import annotations

import contextlib
import copy
import io
import itertools
import os
from collections.abc import Callable
from typing import Any

import numpy as np

Run = Callable[[], int]
EPISODE_STEPS = 1000


class JaxrlSteps:
    """`vmap(env.step)` in a scan, over episodes of `steps` steps.

    Actions are "random", "drawn" before the clock starts and then reused, or sampled from the
    policy saved at that path. If `staggered`, each environment's episodes end at their own time.
    A `split` divides the task among agents, with local observations and drawn actions.
    """

    def __init__(
        self,
        domain: str,
        task: str,
        num_envs: int,
        engine: str = "auto",
        steps: int = EPISODE_STEPS,
        *,
        actions: str = "random",
        staggered: bool = False,
        split: str | None = None,
    ) -> None:
        import jaxrl

        self._compile(
            jaxrl.suite.load(domain, task, engine), num_envs, steps, actions, staggered, split
        )

    @classmethod
    def of(cls, env: Any, num_envs: int, steps: int, actions: str = "random") -> JaxrlSteps:
        """The same for any environment."""
        run = object.__new__(cls)
        run._compile(env, num_envs, steps, actions, False, None)
        return run

    def _compile(
        self, env: Any, num_envs: int, steps: int, actions: str, staggered: bool, split: str | None
    ) -> None:
        import jax

        import jaxrl

        env = env.replace(time_limit=(steps - 0.5) * env.control_timestep())
        env = jaxrl.multi_agent.split(env, split) if split else env
        act = _actor(actions, env.action_spec(), num_envs)

        def step(carry: Any, key: jax.Array) -> tuple[Any, None]:
            state, timestep, count = carry  # the whole time step, so that none of it is dead code
            state, timestep = jax.vmap(env.step)(state, act(timestep.observation, key))
            return (state, timestep, count + ~timestep.first()), None

        def episode(state: Any, timestep: Any, key: jax.Array) -> Any:
            key, subkey = jax.random.split(key)
            keys = jax.random.split(subkey, steps + 1)  # the call after the last step resets
            start = state, timestep, np.zeros(num_envs, np.int32)
            (state, timestep, count), _ = jax.lax.scan(step, start, keys)
            return (state, timestep, key), count.sum()

        key = jax.random.key(0)
        state, timestep = jax.vmap(env.reset)(jax.random.split(key, num_envs))
        if staggered:
            state = state.replace(step_count=jax.random.randint(key, (num_envs,), 0, steps))
        self._carry = state, timestep, key
        self._episode = jax.jit(episode).lower(*self._carry).compile()
        use = self._episode.memory_analysis()
        self.buffer_bytes = (
            use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
        )

    def __call__(self) -> int:
        self._carry, transitions = self._episode(*self._carry)
        return int(transitions)


def _actor(actions: str, spec: Any, num_envs: int) -> Callable[[Any, Any], Any]:
    """A function from a batch of observations and a key to a batch of actions."""
    import jax

    import jaxrl

    if actions == "random":
        return lambda _, key: jax.random.uniform(key, (num_envs, *spec.shape), minval=-1)
    if actions == "drawn":
        keys = map(jax.random.key, itertools.count(1))
        tables = jax.tree.map(
            lambda x: jax.random.uniform(next(keys), (16, num_envs, *x.shape), minval=-1), spec
        )
        return lambda _, key: jax.tree.map(lambda x: x[jax.random.key_data(key)[0] % 16], tables)
    policy = jaxrl.load_policy(actions)
    sample = jax.vmap(lambda observation, key: policy.distribution(observation).sample(key))
    return lambda observations, key: sample(observations, jax.random.split(key, num_envs))


def envpool_steps(domain: str, task: str, num_envs: int, policy: str | None = None) -> Run:
    """Under random actions, or those of the `policy` saved at that path."""
    import envpool

    name = f"{domain}_{task}".title().replace("_", "").replace("Cmu", "CMU") + "-v1"
    env = envpool.make_dm(name, num_envs=num_envs, num_threads=len(os.sched_getaffinity(0)))
    rng, shape = np.random.default_rng(0), (num_envs, *env.action_spec().shape)
    act = policy and _host_actor(domain, task, num_envs, policy)
    timestep = env.reset()

    def run() -> int:
        nonlocal timestep
        count = 0
        for _ in range(EPISODE_STEPS + 1):
            timestep = env.step(act(timestep.observation) if act else rng.uniform(-1, 1, shape))
            count += int(np.count_nonzero(timestep.step_type))
        return count

    return run


def _host_actor(domain: str, task: str, num_envs: int, policy: str) -> Callable[[Any], np.ndarray]:
    """A function from EnvPool's observations to a saved policy's actions."""
    import jax

    import jaxrl

    spec, seeds = jaxrl.suite.load(domain, task, "native").observation_spec(), itertools.count()
    act = _actor(policy, None, num_envs)

    @jax.jit
    def sample(observations: dict[str, np.ndarray], seed: int) -> jax.Array:
        batch = {name: x.reshape(num_envs, *spec[name].shape) for name, x in observations.items()}
        return act(batch, jax.random.key(seed))

    return lambda seen: np.asarray(sample({x: getattr(seen, x) for x in spec}, next(seeds)), float)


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

    import jaxrl

    env = jaxrl.suite.load(domain, task, "native")
    mj = copy.copy(env.physics.backend.model.mj)
    mj.opt.enableflags = 0  # MJX refuses the energy flag
    model, substeps = mjx.put_model(mj), round(env.control_timestep() / mj.opt.timestep)

    def step(data: Any, key: jax.Array) -> tuple[Any, None]:
        data = data.replace(ctrl=jax.random.uniform(key, (mj.nu,), minval=-1))
        return jax.lax.fori_loop(0, substeps, lambda _, d: mjx.step(model, d), data), None

    scan = jax.vmap(lambda data, key: jax.lax.scan(step, data, jax.random.split(key, steps))[0])
    keys = jax.random.split(jax.random.key(0), num_envs)
    blank = mjx.make_data(mj)
    data = jax.vmap(lambda key: blank.replace(qpos=env.reset(key)[0].physics.data.qpos))(keys)
    compiled = jax.jit(scan).lower(data, keys).compile()

    def run() -> int:
        nonlocal data
        data = jax.block_until_ready(compiled(data, keys))
        return num_envs * steps

    return run
