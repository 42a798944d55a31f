"""Acts with noise whose size and duration differ from episode to episode."""

from __future__ import annotations

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxrl._core import trees
from jaxrl._core.types import Action, Observation
from jaxrl.agents import squashing
from jaxrl.batch.rollouts import Actor
from jaxrl.distributions import Normal
from jaxrl.policies import NetworkPolicy

_LONGEST = 30.0  # steps, for which noise may stay correlated
_CALM_SHARE, _CALMEST = 0.25, 0.02


class Noise(NamedTuple):
    """An Ornstein-Uhlenbeck process, with the settings that its episode drew."""

    last: jax.Array  # [coordinates], standard normal
    correlation: jax.Array  # between steps
    size: jax.Array  # to the policy's own spread; 0 before the first step


def correlated(policy: NetworkPolicy, rarity: ArrayLike) -> Actor:
    """The policy, with a `Noise` for its memory.

    Noise that is fresh at each step cancels out, and swings no pendulum up, so in some episodes it
    lasts. With a `rarity` of 1, the log of that time is uniform; with more, long times are rarer.
    A quarter of the episodes are calmer than the policy, and so show where its mode gets stuck.

    An action's logged probability is that given the noise before it, as importance weights need.
    """

    def act(
        noise: Noise, observation: Observation, key: jax.Array
    ) -> tuple[Noise, Action, jax.Array]:
        noise_key, episode_key = jax.random.split(key)
        duration, calm = jax.random.uniform(episode_key, (2,))
        size = jnp.clip((calm / _CALM_SHARE) ** 2, _CALMEST, 1)
        drawn = noise._replace(correlation=1 - _LONGEST ** -(duration**rarity), size=size)
        kept, spread = noise.correlation * noise.last, jnp.sqrt(1 - noise.correlation**2)
        noise = trees.select(noise.size == 0, drawn, noise)
        fresh = jax.random.normal(noise_key, kept.shape)

        _, normals = policy.raw_step(None, policy.inputs(observation))
        normals = [
            Normal(x.loc + noise.size * x.scale * z, noise.size * spread * x.scale)
            for x, z in zip(normals, squashing.split(policy, kept), strict=True)
        ]
        parts = zip(normals, squashing.split(policy, fresh), strict=True)
        action = squashing.to_environment(policy, [x.loc + x.scale * z for x, z in parts])
        given = policy.join(x.squash(y) for x, y in zip(policy.heads, normals, strict=True))
        return noise._replace(last=kept + spread * fresh), action, given.log_prob(action)

    return Actor(act, Noise(jnp.zeros(squashing.action_size(policy)), *jnp.zeros(2)))
