"""What Gymnasium's and PettingZoo's environments tell of a step, and of themselves."""

import importlib
import warnings
from typing import Any

import numpy as np
from dm_env import StepType, TimeStep
from gymnasium.error import ResetNeeded

from jaxrl._core import messages
from jaxrl._core.types import EnvLike
from jaxrl.control import Environment, EnvState

Info = dict[str, Any]

_RENDER_OPTIONS = ("camera", "width", "height")


def outcome(state: EnvState, timestep: TimeStep) -> tuple[np.ndarray, np.ndarray, np.ndarray, Info]:
    """The reward, whether it is terminated, whether it is truncated, and the info."""
    discount, diverged = np.array(timestep.discount, float), np.array(state.diverged)
    if diverged.any():
        warnings.warn(
            "An episode diverged: the simulation is unstable, or an action, observation or reward "
            'is not finite. info["diverged"] marks it.',
            RuntimeWarning,
            stacklevel=4,
        )
    is_last = np.asarray(timestep.step_type) == StepType.LAST
    info = {"discount": discount, "diverged": diverged}
    reward = np.array(timestep.reward, float)
    return reward, is_last & (discount == 0), is_last & (discount != 0), info


def metadata(env: EnvLike, render_mode: str | None, render_options: Info) -> Info:
    subject = env.physics if isinstance(env, Environment) else env
    modes = ["rgb_array"] if hasattr(subject, "model") else []  # only MuJoCo can be drawn
    if render_mode is not None and render_mode not in modes:
        kind = f"{type(subject).__name__} render mode"
        raise ValueError(messages.unknown(kind, render_mode, modes))
    for name in render_options:
        if name not in _RENDER_OPTIONS:
            raise TypeError(messages.unknown("render option", name, _RENDER_OPTIONS))
    if render_options and render_mode is None:
        raise TypeError(f'The options {list(render_options)} need render_mode="rgb_array".')
    rate = {"render_fps": 1 / env.control_timestep()} if isinstance(env, Environment) else {}
    return {"render_modes": modes} | rate


def render(state: EnvState | None, options: Info) -> np.ndarray:
    if state is None:
        raise ResetNeeded("Call `reset` before `render`.")
    rendering = importlib.import_module("jaxrl.physics.rendering")  # which imports MuJoCo
    return np.asarray(rendering.render(state, **options))
