"""The environments of Brax, and those of MuJoCo Playground, which have the same interface."""

from typing import Any

import jax
from dm_env import specs

from jaxrl import wrappers
from jaxrl._core.types import Action, PyTree, Spec
from jaxrl.control import Environment
from jaxrl.interop.hosting import Guest, Outcome, host, settings_of

_FOR_TRAINING = {
    "AutoResetWrapper",
    "BraxAutoResetWrapper",
    "EpisodeWrapper",
    "EvalWrapper",
    "VmapWrapper",
}
"""They batch, cut and restart episodes, which jaxrl does itself, and lose the last observation."""


def convert(env: Any, episode_length: int | None, usual_length: int, repeat: int) -> Environment:
    if not hasattr(env, "action_size"):
        raise TypeError(f"Expected a name, or an environment of Brax or Playground, not {env!r}.")
    while (name := type(env).__name__) in _FOR_TRAINING:
        if name == "EpisodeWrapper":
            usual_length, repeat = env.episode_length, env.action_repeat
        env = env.env
    inner = env
    while inner is not None:
        if (name := type(inner).__name__) in _FOR_TRAINING or name.endswith("VmapWrapper"):
            raise ValueError(
                f"jaxrl batches and restarts episodes itself, and cannot take this environment "
                f"out of its {name}. Leave that wrapper out."
            )
        inner = vars(inner).get("env")
    hosted = host(
        _Brax(env, settings_of(env)), usual_length if episode_length is None else episode_length
    )
    return hosted if repeat == 1 else wrappers.repeat_action(hosted, repeat)


class _Brax(Guest):
    def action_spec(self) -> Spec:
        return specs.BoundedArray((self.env.action_size,), jax.numpy.result_type(float), -1, 1)

    def start(self, key: jax.Array) -> Outcome:
        state = self.env.reset(key)
        return Outcome(state, state.obs)

    def advance(self, state: PyTree, action: Action, key: jax.Array) -> Outcome:
        state = self.env.step(state, action)
        return Outcome(state, state.obs, state.reward, state.done)
