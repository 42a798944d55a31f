"""The state of PPO, and its two networks at one step and along several."""

from __future__ import annotations

from typing import NamedTuple

import jax
import optax
from flax import struct

from jaxrl._core import trees
from jaxrl._core.types import Action, Memory, Observation, Params, PyTree
from jaxrl.agents import experience
from jaxrl.agents.critic import Critic
from jaxrl.batch.rollouts import Carry
from jaxrl.distributions import Distribution
from jaxrl.policies import NetworkPolicy, Normalizer, recurrence


class Inputs(NamedTuple):
    """What the networks are given at one step."""

    actor: PyTree
    critic: PyTree  # or None, if it is the actor's
    global_state: jax.Array | None


class Memories(NamedTuple):
    actor: Memory
    critic: Memory


class PPOState(struct.PyTreeNode):
    """Everything that a run of PPO needs in order to continue.

    Attributes:
      policy: the run's result.
      critic: its network, and what it sees.
      critic_params: the critic's weights.
      value_normalizer: of the critic's targets. It predicts in those units, whatever the rewards'.
      opt_state: the optimiser's.
      carry: the environments, with the policy's memory.
      returns: [num_envs], so far, of the episodes under way.
      key: for the next iteration.
      global_normalizer: of the global state, if the critic sees that too.
      critic_normalizer: of the observations, if the critic sees more of them than the policy.
      critic_memory: [num_envs, ...], if the critic is recurrent.
    """

    policy: NetworkPolicy
    critic: Critic = struct.field(pytree_node=False)
    critic_params: Params
    value_normalizer: Normalizer
    opt_state: optax.OptState
    carry: Carry
    returns: jax.Array
    key: jax.Array
    global_normalizer: Normalizer | None = None
    critic_normalizer: Normalizer | None = None
    critic_memory: Memory = None

    def value(self, observation: Observation, global_state: jax.Array | None = None) -> jax.Array:
        """The critic's estimate of the discounted return from one observation.

        A recurrent critic takes it for the first of an episode.
        """
        inputs, memory = inputs_of(self, observation, global_state), initial_memories(self).critic
        return self.value_normalizer.denormalize(predict(self, memory, inputs)[1])


class Rows(NamedTuple):
    """A rollout's steps, as the loss takes them."""

    inputs: Inputs
    memories: Memories  # as they were before the step
    is_first: jax.Array | None  # of its episode, where that matters
    action: Action
    logp: jax.Array
    advantage: jax.Array
    target: jax.Array
    valid: jax.Array
    follows: jax.Array | None = None  # the row before it, in a sequence


def inputs_of(state: PPOState, observation: Observation, global_state: jax.Array | None) -> Inputs:
    actor, critic = experience.inputs(state, observation)
    if state.global_normalizer is None or global_state is None:
        return Inputs(actor, critic, None)
    return Inputs(actor, critic, state.global_normalizer.standardize(global_state))


def initial_memories(state: PPOState) -> Memories:
    return Memories(state.policy.initial_memory(), state.critic.initial_memory(state.critic_params))


def predict(state: PPOState, memory: Memory, inputs: Inputs) -> tuple[Memory, jax.Array]:
    """The critic's next memory, and its value in the units of `value_normalizer`."""
    seen = experience.critic_input(inputs.actor, inputs.critic)
    return state.critic.step(state.critic_params, memory, seen, extra=inputs.global_state)


def forward(
    state: PPOState, memories: Memories, inputs: Inputs
) -> tuple[Memories, tuple[Distribution, jax.Array]]:
    """The next memories, the distribution of raw actions, and the critic's prediction."""
    actor, parts = state.policy.raw_step(memories.actor, inputs.actor)
    critic, prediction = predict(state, memories.critic, inputs)
    return Memories(actor, critic), (state.policy.join(parts), prediction)


def recall(
    state: PPOState, start: Memories, inputs: Inputs, is_first: jax.Array
) -> tuple[Memories, tuple[Memories, Memories]]:
    """Along one environment's steps: the last memories, and those before and after each step."""

    def step(memories: Memories, inputs: Inputs) -> tuple[Memories, Memories]:
        memories, _ = forward(state, memories, inputs)
        return memories, memories

    return recurrence.scan(step, initial_memories(state), start, inputs, is_first)


def unroll(state: PPOState, rows: Rows) -> tuple[Distribution, jax.Array]:
    """`forward` along one sequence, from the memories that the rollout had at its start."""
    initial = initial_memories(state)

    def step(memories: Memories, row: PyTree) -> PyTree:
        memories = trees.select(row.follows, memories, row.memories)
        return forward(state, trees.select(row.is_first, initial, memories), row.inputs)

    return jax.lax.scan(step, initial, rows)[1]
