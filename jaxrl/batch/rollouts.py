"""Runs a policy in a batch of environments, and logs what happens."""

import functools
from collections.abc import Callable
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import TimeStep, specs
from flax import struct
from jax.sharding import Mesh

from jaxrl._core import memory, sharding, trees
from jaxrl._core.types import Memory, Observation, PyTree
from jaxrl.batch import SampleBatch, schema
from jaxrl.control import Environment, foreign
from jaxrl.control.checks import conform_action
from jaxrl.policies import Policy
from jaxrl.policies.base import step as policy_step


class Carry(struct.PyTreeNode):
    """Where `unroll` left a batch of environments. Every leaf has a leading axis [num_envs].

    Attributes:
      state: the environments' states.
      observation: what the policy acts on next.
      t: int32, the number of steps taken in each current episode.
      eps_id: int32, the id of each current episode.
      memory: that of a recurrent policy, or None. An episode's first step resets it.
    """

    state: PyTree
    observation: Observation
    t: jax.Array
    eps_id: jax.Array
    memory: Memory = None

    @classmethod
    @foreign.jit("cls", "num_envs", "mesh")
    def start(
        cls,
        env: Environment,
        key: jax.Array,
        num_envs: int,
        *,
        mesh: Mesh | None = None,
        policy: Policy | None = None,
    ) -> Self:
        """`num_envs` environments, each at the start of an episode.

        With a recurrent `policy`, it has that one's memory already, as the carry of a `scan` must.
        """
        if num_envs < 1:
            raise ValueError(f"num_envs must be at least 1, not {num_envs}.")
        sharding.check_divides(mesh, "num_envs", num_envs)
        reset_key, id_key = jax.random.split(key)
        share = (
            num_envs * memory.size_of(jax.eval_shape(env.reset, key)) // (mesh.size if mesh else 1)
        )
        memory.check({f"the states of num_envs ({num_envs:,})": share}, memory.of_device())
        reset = sharding.shard_map(jax.vmap(env.reset), mesh)
        state, timestep = reset(jax.random.split(reset_key, num_envs))
        carry = cls(state, timestep.observation, state.step_count, _first_ids(id_key, num_envs))
        if policy is not None:
            carry = carry.replace(
                memory=trees.repeat(trees.as_arrays(policy.initial_memory()), num_envs)
            )
        return sharding.shard(carry, mesh)


class Actor(NamedTuple):
    """How a rollout gets from one environment's state to its next action.

    Attributes:
      act: from a memory, an observation and a key to the next memory, and the action and its
        log-probability, as they are logged.
      initial_memory: that at the start of each episode.
      decode: from that action to the environment's.
      observe: from a state and its observation to the one that is acted on, and logged.
    """

    act: Callable[[Memory, PyTree, jax.Array], tuple[Memory, PyTree, PyTree]]
    initial_memory: Memory
    decode: Callable[[PyTree], PyTree] = lambda action: action
    observe: Callable[[PyTree, PyTree], PyTree] = lambda state, observation: observation


@foreign.jit("num_envs", "num_steps", "deterministic", "mesh")
def rollout(
    env: Environment,
    policy: Policy,
    key: jax.Array,
    num_envs: int = 1024,
    num_steps: int = 1000,
    deterministic: bool = False,
    *,
    mesh: Mesh | None = None,
) -> SampleBatch:
    """Runs a policy in `num_envs` fresh environments, for `num_steps` steps each.

    Args:
      env: an `Environment`, or any object with its `reset`, `step` and `action_spec`.
      policy: chooses the actions. The environment gets them clipped to its action spec.
      key: draws the start states and the actions.
      num_envs: how many environments run side by side.
      num_steps: the transitions from each. When an episode ends, the next follows.
      deterministic: whether to take the policy's mode, whose logged probability is 1.
      mesh: shards the environments over its devices, and changes no random draw.

    Returns:
      A batch [num_envs, num_steps] with the columns obs, actions, rewards, new_obs, terminateds,
      truncateds, discounts, diverged, eps_id, t, action_logp and action_prob. A reset takes no
      row, and `new_obs` is the true last observation of an episode.
    """
    carry, key = begin(env, (deterministic, env, policy), key, num_envs, mesh)
    return unroll(env, policy, carry, key, num_steps, deterministic, mesh=mesh)[1]


@foreign.jit("num_steps", "deterministic", "mesh")
def unroll(
    env: Environment,
    policy: Policy,
    carry: Carry | tuple[PyTree, TimeStep],
    key: jax.Array,
    num_steps: int = 32,
    deterministic: bool = False,
    *,
    mesh: Mesh | None = None,
) -> tuple[Carry, SampleBatch]:
    """Continues a rollout from `carry`. The other arguments are those of `rollout`.

    To begin, pass `Carry.start(...)` or the result of `jax.vmap(env.reset)`.

    Returns:
      The next carry, and a batch [num_envs, num_steps] with the columns that `rollout` gives.
    """
    actor = Actor(functools.partial(choose, policy, deterministic), policy.initial_memory())
    return run(env, actor, carry, key, num_steps, mesh)


def begin(
    env: Environment, subject: PyTree, key: jax.Array, num_envs: int, mesh: Mesh | None
) -> tuple[Carry, jax.Array]:
    """The start of a rollout of `subject`, and the key for its steps."""
    start_key, id_key, key = jax.random.split(key, 3)
    # Policies are often compared on one key, and their logs should still have distinct ids.
    id_key = jax.random.fold_in(id_key, trees.checksum(subject)[0])
    carry = Carry.start(env, start_key, num_envs, mesh=mesh)
    return carry.replace(eps_id=_first_ids(id_key, num_envs)), key


def choose(
    policy: Policy, deterministic: bool, memory: Memory, observation: Observation, key: jax.Array
) -> tuple[Memory, PyTree, jax.Array]:
    """The next memory, an action, and its log-probability."""
    memory, distribution = policy_step(policy, memory, observation)
    action = distribution.mode() if deterministic else distribution.sample(key)
    return memory, action, jnp.zeros(()) if deterministic else distribution.log_prob(action)


def run(
    env: Environment,
    actor: Actor,
    carry: Carry | tuple[PyTree, TimeStep],
    key: jax.Array,
    num_steps: int,
    mesh: Mesh | None,
) -> tuple[Carry, SampleBatch]:
    """`unroll`, for any actor."""
    if num_steps < 1:
        raise ValueError(f"num_steps must be at least 1, not {num_steps}.")
    resume_key, key = jax.random.split(key)
    if not isinstance(carry, Carry):
        carry = _resume(env, *carry, resume_key)
    carry, num_envs = _with_memory(carry, actor.initial_memory), len(carry.t)
    sharding.check_divides(mesh, "num_envs", num_envs)
    one = functools.partial(_transition, env, actor, num_envs)
    transition = sharding.shard_map(jax.vmap(one), mesh)

    def step(carry: Carry, key: jax.Array) -> tuple[Carry, dict[str, PyTree]]:
        return transition(carry, jax.random.split(key, num_envs))

    carry, columns = jax.lax.scan(step, carry, jax.random.split(key, num_steps))
    batch = SampleBatch.from_trees(jax.tree.map(lambda x: x.swapaxes(0, 1), columns))
    return sharding.shard((carry, batch), mesh)


def _transition(
    env: Environment, actor: Actor, num_envs: int, carry: Carry, key: jax.Array
) -> tuple[Carry, dict[str, PyTree]]:
    observation = actor.observe(carry.state, carry.observation)
    remembered = trees.select(carry.t == 0, actor.initial_memory, carry.memory)
    remembered, action, logp = actor.act(remembered, observation, key)
    spec = env.action_spec()
    clipped = jax.tree.map(_clip, spec, conform_action(actor.decode(action), spec))

    # A discrete action drawn from NaN logits looks sound. Only its probability tells.
    is_valid = trees.all_finite(action) & ~jnp.isnan(jnp.stack(jax.tree.leaves(logp))).any()
    state = carry.state.replace(diverged=carry.state.diverged | ~is_valid)
    state, timestep = env.step(state, clipped)
    logp = jax.tree.map(lambda x: jnp.where(is_valid, x, 0), logp)
    terminated = timestep.last() & (timestep.discount == 0)
    row = {
        "obs": observation,
        "actions": trees.zero_non_finite(action),
        "rewards": timestep.reward,
        "new_obs": actor.observe(state, timestep.observation),
        "terminateds": terminated,
        "truncateds": timestep.last() & ~terminated,
        "discounts": timestep.discount,
        "diverged": state.diverged,
        "eps_id": carry.eps_id,
        "t": carry.t,
        "action_logp": logp,
        "action_prob": jax.tree.map(jnp.exp, logp),
    }

    state, following = env.restart_if_ended(state, (state, timestep))
    t = jnp.where(timestep.last(), 0, carry.t + 1)
    eps_id = jnp.where(timestep.last(), (carry.eps_id + num_envs) & schema.ID_MASK, carry.eps_id)
    return Carry(state, following.observation, t, eps_id, remembered), row


def _with_memory(carry: Carry, initial: Memory) -> Carry:
    fresh = trees.repeat(trees.as_arrays(initial), len(carry.t))
    if carry.memory is None or not jax.tree.leaves(initial):
        return carry.replace(memory=fresh)
    own, wanted = (jax.tree.map(lambda x: x.shape[1:], x) for x in (carry.memory, fresh))
    if own != wanted:
        raise ValueError(
            f"The carry holds a memory of the shapes {own}, and the policy's has {wanted}. To go "
            "on with another policy, pass `carry.replace(memory=None)`."
        )
    return carry


def _clip(spec: specs.Array, action: jax.Array) -> jax.Array:
    """Leaves an infinite action as it is, for the environment to report."""
    if not isinstance(spec, specs.BoundedArray):
        return action
    low, high = (np.broadcast_to(x, spec.shape) for x in (spec.minimum, spec.maximum))
    return jnp.where(jnp.isfinite(action), jnp.clip(action, low, high), action)


def _resume(env: Environment, state: PyTree, timestep: TimeStep, key: jax.Array) -> Carry:
    """A carry from the results of `vmap(env.reset)` or `vmap(env.step)`."""
    ids = _first_ids(key, len(timestep.reward))
    if isinstance(env, foreign.Foreign):
        keys = jax.random.split(jax.random.fold_in(key, 1), len(ids))
        state, timestep = jax.vmap(env.resume)((state, timestep), keys)
    state, timestep = jax.vmap(env.restart_if_ended)(state, (state, timestep))
    return Carry(state, timestep.observation, state.step_count, ids)


def _first_ids(key: jax.Array, num_envs: int) -> jax.Array:
    """Ids count up from a random start, so they never repeat within a collection."""
    first = jax.random.randint(key, (), 0, schema.ID_MASK, jnp.int32)
    return (first + jnp.arange(num_envs, dtype=jnp.int32)) & schema.ID_MASK
