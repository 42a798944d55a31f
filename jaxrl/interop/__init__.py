"""Adapters that bring in other libraries' environments, and serve jaxrl's to their code."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING, Any

from jaxrl._core.types import PyTree
from jaxrl.control import Environment
from jaxrl.interop import brax_guest, gymnax_guest
from jaxrl.interop.dm import DmEnvironment
from jaxrl.multi_agent.environment import MultiAgentEnvironment

if TYPE_CHECKING:
    import dm_env
    import gymnasium
    import pettingzoo

__all__ = [
    "from_brax",
    "from_gymnax",
    "from_playground",
    "to_dm_env",
    "to_gymnasium",
    "to_gymnasium_vector",
    "to_pettingzoo",
]


def from_gymnax(env: Any, params: PyTree = None) -> Environment:
    """An environment of gymnax, or the one of that name. `params` become `env.physics.params`."""
    if isinstance(env, str):
        env, _ = _require("gymnax").make(env)
    return gymnax_guest.convert(env, params)


def from_brax(env: Any, episode_length: int | None = None) -> Environment:
    """An environment of Brax, or the one of that name. Its actions lie between -1 and 1.

    Brax's wrappers for training are taken off. Episodes are truncated after `episode_length` steps:
    by default, those of its `EpisodeWrapper`, or 1,000. One that is given by name runs on MJX.
    """
    if isinstance(env, str):
        _require("Brax")
        env = importlib.import_module("brax.envs").get_environment(env, backend="mjx")
    return brax_guest.convert(env, episode_length, 1000, 1)


def from_playground(env: Any, episode_length: int | None = None) -> Environment:
    """As `from_brax`, for MuJoCo Playground. Its config has the default length, and any repeat.

    It must run on MJX's `impl="jax"`, as one that is given by name does.
    """
    if isinstance(env, str):
        registry = _require("Playground", "mujoco_playground").registry
        env = registry.load(env, config_overrides={"impl": "jax"})
    config = getattr(getattr(env, "unwrapped", env), "_config", {})  # which has no public name
    if (impl := config.get("impl", "jax")) != "jax":
        raise ValueError(
            f"The environment has impl={impl!r}, whose state is shared by a batch, so episodes "
            'cannot restart apart. Pass its name, or load it with config_overrides={"impl": "jax"}.'
        )
    usual = config.get("episode_length", 1000), config.get("action_repeat", 1)
    return brax_guest.convert(env, episode_length, *usual)


def to_dm_env(env: Environment, seed: int | None = None) -> dm_env.Environment:
    """A `dm_env.Environment`, which raises `PhysicsError` on divergence.

    `seed` fixes the starts of all its episodes. Without one, they differ from run to run.
    """
    return DmEnvironment(env, seed)


def to_gymnasium(
    env: Environment, render_mode: str | None = None, **render_options: Any
) -> gymnasium.Env[PyTree, PyTree]:
    """Wraps `env` as a `gymnasium.Env`, which takes and returns NumPy arrays.

    With `render_mode="rgb_array"`, options `camera`, `width` and `height` go to `jaxrl.render`.
    """
    _require("Gymnasium")
    from jaxrl.interop.gym import GymnasiumEnv

    return GymnasiumEnv(env, render_mode, render_options)


def to_gymnasium_vector(
    env: Environment, num_envs: int, render_mode: str | None = None, **render_options: Any
) -> gymnasium.vector.VectorEnv[PyTree, PyTree, PyTree]:
    """Like `to_gymnasium`, for a `VectorEnv` of arrays [num_envs, ...], stepped under `vmap`."""
    _require("Gymnasium")
    from jaxrl.interop.gym import GymnasiumVectorEnv

    return GymnasiumVectorEnv(env, num_envs, render_mode, render_options)


def to_pettingzoo(
    env: MultiAgentEnvironment, render_mode: str | None = None, **render_options: Any
) -> pettingzoo.ParallelEnv:
    """Like `to_gymnasium`, for a `pettingzoo.ParallelEnv` whose values are dicts by agent."""
    _require("PettingZoo")
    from jaxrl.interop.zoo import PettingZooEnv

    return PettingZooEnv(env, render_mode, render_options)


def _require(library: str, module: str | None = None) -> Any:
    if importlib.util.find_spec(name := module or library.lower()) is None:
        raise ModuleNotFoundError(
            f"This adapter needs {library}. Install it with: pip install {library.lower()}",
            name=name,
        )
    return importlib.import_module(name)
