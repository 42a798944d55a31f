"""A log's rows as the examples from which models learn."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl._core.types import Action, Observation, PyTree
from jaxrl.batch import SampleBatch
from jaxrl.distributions import Categorical
from jaxrl.ope import recall
from jaxrl.ope.censoring import terminated
from jaxrl.ope.episodes import Episodes, flag
from jaxrl.ope.features import NUM_CATEGORIES, Features, ravel
from jaxrl.policies import Policy

_LONGEST_TURN = 0.25  # radians a step


class Transitions(struct.PyTreeNode):
    """The logs as a model learns from them. Arrays have a leading axis [rows], as in `episodes`.

    Attributes:
      obs: with `new_obs`, `Recalled` if the policy has a memory.
      stops: the task ended the episode with this step, so that no reward can follow.
      continues: it did not, and `new_obs` is known. A row with neither shows only its reward.
      typical: the row is no part of a diverging episode, whose numbers would swamp the others.
    """

    episodes: Episodes
    obs: Observation
    actions: Action
    rewards: jax.Array
    new_obs: Observation
    stops: jax.Array
    continues: jax.Array
    typical: jax.Array

    @classmethod
    def of(cls, batch: SampleBatch, episodes: Episodes) -> Self:
        """From a table or a rollout, whose rows `episodes` arranges."""
        rows = batch.flatten()[episodes.order]
        stops = terminated(batch, episodes)
        if "new_obs" in rows:
            new_obs = jax.tree.map(_like, rows["obs"], rows["new_obs"])
            continues = ~stops
        else:
            new_obs = jax.tree.map(lambda x: jnp.roll(x, -1, axis=0), rows["obs"])
            continues = ~stops & ~episodes.is_last
        # Many logs call a time limit a termination, so the longest's last step proves nothing.
        is_inside = episodes.step < jnp.maximum(episodes.step.max(), episodes.horizon - 1)
        diverges = jax.ops.segment_max(flag(rows, "diverged") * 1, episodes.number, rows.count)
        typical = diverges[episodes.number] == 0
        logged = rows["obs"], rows["actions"], rows["rewards"].astype(float), new_obs
        flags = stops & is_inside, continues & is_inside, typical | ~typical.any()
        return cls(episodes, *logged, *flags)

    def recalled_by(self, policy: Policy) -> Self:
        """With that policy's memory beside each observation."""
        in_order = self.episodes.replace(order=jnp.arange(len(self.rewards)))
        obs = recall.along(policy, self.obs, in_order)
        new_obs = jax.vmap(lambda *x: recall.following(policy, *x))(obs, self.new_obs)
        return self.replace(obs=obs, new_obs=new_obs)

    def take(self, rows: jax.Array | int) -> Self:
        """The rows with these numbers, such as a minibatch."""
        return jax.tree.map(lambda x: x[rows] if x.ndim else jnp.full(jnp.shape(rows), x), self)

    @property
    def stop_rate(self) -> jax.Array:
        return self.stops.sum() / jnp.maximum((self.stops | self.continues).sum(), 1)

    def strides(self) -> jax.Array:
        """The root mean square of each of the observation's numbers' change in a step."""
        changes = jax.vmap(ravel)(self.new_obs) - jax.vmap(ravel)(self.obs)
        moves = self.continues & self.typical
        return jnp.sqrt(jnp.sum(changes**2, 0, where=moves[:, None]) / jnp.maximum(moves.sum(), 1))

    def faults(self) -> dict[str, jax.Array]:
        def is_finite(column: PyTree) -> jax.Array:
            checks = (jnp.isfinite(x).reshape(len(x), -1).all(1) for x in jax.tree.leaves(column))
            return jnp.stack(list(checks)).all(axis=0)

        return {
            "has an observation or action that is not finite": ~is_finite((self.obs, self.actions)),
            "has a new_obs that is not finite": self.continues & ~is_finite(self.new_obs),
        }


class Inputs(struct.PyTreeNode):
    """Encodes an observation and an action together.

    Attributes:
      may_wind: which of the observation's numbers could be the angle of a joint that spins freely.
        Those also count by their sines and cosines, which no small network learns over many turns.
      memory: of a recurrent policy. It tells what that will do, and what the observation hides.
    """

    obs: Features
    actions: Features
    may_wind: jax.Array
    memory: Features | None

    @classmethod
    def of(cls, logs: Transitions, policy: Policy) -> Self:
        like = recall.distribution(policy, logs.take(0).obs)
        choices = jnp.shape(like.logits)[-1] if isinstance(like, Categorical) else NUM_CATEGORIES
        actions = Features.of(logs.actions, logs.typical).replace(num_categories=choices)
        obs = Features.of(logs.obs, logs.typical)
        may_wind = (obs.high - obs.low > 2 * jnp.pi) & (logs.strides() < _LONGEST_TURN)
        memory = Features.of(logs.obs.memory, logs.typical) if policy.has_memory else None
        return cls(obs, actions, may_wind, memory)

    def encode(self, observation: Observation, action: Action) -> jax.Array:
        # One action changes little, and yet is all that tells policies apart, so it counts double.
        parts, x = (
            [self.obs.encode(observation), 2 * self.actions.encode(action)],
            ravel(observation),
        )
        if self.memory is not None:
            if not isinstance(observation, recall.Recalled):
                raise ValueError(
                    "The model was trained for a policy with a memory. Train it again."
                )
            parts.append(self.memory.encode(observation.memory))
        return jnp.concatenate([*parts, *(2 * self.may_wind * f(x) for f in (jnp.sin, jnp.cos))])


def _like(obs: jax.Array, new_obs: jax.Array) -> jax.Array:
    if obs.shape != new_obs.shape:
        raise ValueError(f"obs has the shape {obs.shape[1:]}, and new_obs {new_obs.shape[1:]}.")
    return new_obs.astype(obs.dtype)
