"""Stateful adapters that take and return NumPy arrays, for code written for other libraries."""

from __future__ import annotations

import importlib.util
from typing import TYPE_CHECKING, Any

from jaxrl._core.types import PyTree
from jaxrl.control import Environment
from jaxrl.interop.dm import DmEnvironment
from jaxrl.multi_agent.environment import MultiAgentEnvironment

if TYPE_CHECKING:
    import dm_env
    import gymnasium
    import pettingzoo

__all__ = ["to_dm_env", "to_gymnasium", "to_gymnasium_vector", "to_pettingzoo"]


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


def _require(library: str) -> None:
    if importlib.util.find_spec(name := library.lower()) is None:
        raise ModuleNotFoundError(
            f"This adapter needs {library}. Install it with: pip install {name}", name=name
        )
