"""The state of SVG, and its critic, which predicts in standard deviations of its targets."""

from __future__ import annotations

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl._core.types import Action, Observation, Params, PyTree
from jaxrl.agents import experience, squashing
from jaxrl.agents.base import Metrics
from jaxrl.agents.critic import Critic
from jaxrl.agents.replay import Replay
from jaxrl.agents.soap import SoapState
from jaxrl.batch.rollouts import Carry
from jaxrl.policies import NetworkPolicy, Normalizer

_REMEMBERED = 20  # iterations, over which the moments of the targets are taken


class SVGState(struct.PyTreeNode):
    """Everything that a run of SVG needs in order to continue.

    Attributes:
      policy: the run's result.
      replay: the replay buffer.
      critic: its network, and what it sees.
      critic_params: the critic's weights.
      value_normalizer: of the critic's recent targets.
      log_temperature: the log of the entropy bonus's weight, in the units of `value_normalizer`.
      actor_opt_state: the actor's optimiser's.
      critic_opt_state: the critic's.
      carry: the environments, with their noise.
      returns: [num_envs], so far, of the episodes under way.
      key: uint32 [2], for the next iteration.
      critic_normalizer: of the observations, if the critic sees more of them than the policy.
    """

    policy: NetworkPolicy
    replay: Replay
    critic: Critic = struct.field(pytree_node=False)
    critic_params: Params
    value_normalizer: Normalizer
    log_temperature: jax.Array
    actor_opt_state: SoapState
    critic_opt_state: SoapState
    carry: Carry
    returns: jax.Array
    key: jax.Array
    critic_normalizer: Normalizer | None = None

    def value(self, observation: Observation) -> jax.Array:
        """The critic's estimate of the discounted return, if the policy takes its mode first."""
        no_noise = jnp.zeros(squashing.action_size(self.policy))
        return self.sampled_value(experience.inputs(self, observation), no_noise)

    def sampled_value(self, inputs: PyTree, noise: jax.Array) -> jax.Array:
        """The same, for the action that the policy takes with that standard normal noise."""
        action, _ = squashing.reparameterize(self.policy, inputs[0], noise)
        return self.value_normalizer.denormalize(self.predict(inputs, action))

    def predict(self, inputs: PyTree, action: Action) -> jax.Array:
        """The value of a unit action, in the units of `value_normalizer`."""
        seen = experience.critic_input(*inputs)
        return self.critic.step(self.critic_params, None, seen, action)[1]

    def policy_terms(self, inputs: PyTree, noise: jax.Array) -> Metrics:
        """The actor's loss and its entropy, by the one action that it takes with that noise."""
        action, logp = squashing.reparameterize(self.policy, inputs[0], noise)
        loss = jnp.exp(self.log_temperature) * logp - self.predict(inputs, action)
        return {"policy_loss": loss, "entropy": -logp}


def with_zero_values(params: Params) -> Params:
    """A critic that knows nothing yet. Any other first guess would have to be in some units."""
    return _transform_output(params, jnp.zeros(()), jnp.zeros(()))


def rescale_values(state: SVGState, targets: jax.Array, valid: jax.Array) -> SVGState:
    """Moves the normaliser towards `targets` [rows], and keeps the values as they are.

    That is PopArt (van Hasselt et al., 2016).
    """
    old = state.value_normalizer
    new = old.replace(count=jnp.minimum(old.count, _REMEMBERED * len(targets)))
    new = new.update(targets, valid)
    shift = jnp.where(old.count > 0, new.normalize(old.mean), 0)
    params = _transform_output(state.critic_params, old.deviation / new.deviation, shift)
    return state.replace(value_normalizer=new, critic_params=params)


def _transform_output(params: Params, scale: jax.Array, shift: jax.Array) -> Params:
    layer = params["params"]["output"]
    layer = {"kernel": scale * layer["kernel"], "bias": scale * layer["bias"] + shift}
    return {"params": params["params"] | {"output": layer}}
