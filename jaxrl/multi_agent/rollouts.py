"""Runs a joint policy in a batch of multi-agent environments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from jaxrl._core import sharding, trees
from jaxrl._core.types import Action, Memory, Observation, PyTree
from jaxrl.batch import SampleBatch, rollouts
from jaxrl.batch.rollouts import Carry
from jaxrl.multi_agent.batch import MultiAgentBatch
from jaxrl.multi_agent.config import AgentID
from jaxrl.multi_agent.environment import ByAgent, MultiAgentEnvironment, check_environment
from jaxrl.multi_agent.policy import JointPolicy
from jaxrl.policies.layout import flatten, named_leaves

_SHARED = ("terminateds", "truncateds", "discounts", "diverged", "eps_id", "t")


def rollout(
    env: MultiAgentEnvironment,
    policy: JointPolicy,
    key: jax.Array,
    num_envs: int = 1024,
    num_steps: int = 1000,
    deterministic: bool = False,
    *,
    mesh: Mesh | None = None,
) -> MultiAgentBatch:
    """As `jaxrl.rollout`, with a batch for each policy that an agent follows.

    Its axes are [num_envs * agents, num_steps], where an environment's agents lie together. They
    share an `eps_id`, and the column `agent_index` has each one's place in `env.agents`.
    """
    check(env, policy)
    return _rollout(env, policy, key, num_envs, num_steps, deterministic, mesh)


@jax.jit(static_argnames=("num_envs", "num_steps", "deterministic", "mesh"))
def _rollout(
    env: MultiAgentEnvironment,
    policy: JointPolicy,
    key: jax.Array,
    num_envs: int,
    num_steps: int,
    deterministic: bool,
    mesh: Mesh | None,
) -> MultiAgentBatch:
    carry, key = rollouts.begin(
        env.as_single_agent(), (deterministic, env, policy), key, num_envs, mesh
    )
    _, steps = run(env, policy, carry, key, num_steps, deterministic, mesh)
    return MultiAgentBatch(sharding.shard(by_policy(env, policy, steps), mesh), steps.count)


def check(env: MultiAgentEnvironment, policy: JointPolicy) -> None:
    check_environment(env)
    if not isinstance(policy, JointPolicy):
        raise TypeError(f"policy must be a JointPolicy, not a {type(policy).__name__}.")
    policy.validate()
    if policy.agents != env.agents:
        raise ValueError(
            f"The policy maps the agents {list(policy.agents)}, and the environment has "
            f"{list(env.agents)}."
        )


def run(
    env: MultiAgentEnvironment,
    policy: JointPolicy,
    carry: Carry,
    key: jax.Array,
    num_steps: int,
    deterministic: bool = False,
    mesh: Mesh | None = None,
    decoders: Mapping[str, Callable[[Action], Action]] | None = None,
    with_global_state: bool = False,
) -> tuple[Carry, SampleBatch]:
    """`unroll` on `env.as_single_agent()`, with a row for each of its steps. See `by_policy`.

    Observations and actions are by policy, with an axis for its agents. An observation is paired
    with the global state, as a vector, or with None. The environment gets a policy's `decoders` of
    the action that is logged.
    """
    groups, numbers = policy.groups(), {agent: i for i, agent in enumerate(env.agents)}

    def observe(
        state: PyTree, observation: Observation
    ) -> tuple[dict[str, PyTree], jax.Array | None]:
        observations, whole = env.agent_views(state, observation)
        seen = policy.observe(observations, whole)
        stacks = {name: _stack(name, agents, seen) for name, agents in groups.items()}
        return stacks, as_vector(whole) if with_global_state else None

    def act(
        memory: Memory, observation: Observation, key: jax.Array
    ) -> tuple[Memory, dict[str, PyTree], ByAgent]:
        keys, actions, logps = jax.random.split(key, len(numbers)), {}, ByAgent()
        memory = dict(memory)
        for name, agents in groups.items():
            choose = functools.partial(rollouts.choose, policy.policies[name], deterministic)
            own_keys = keys[np.array([numbers[agent] for agent in agents])]
            own = memory[name], observation[0][name], own_keys
            memory[name], actions[name], logp = jax.vmap(choose)(*own)
            logps |= _unstack(agents, logp)
        return memory, actions, logps

    def decode(actions: dict[str, PyTree]) -> PyTree:
        actions = actions | {x: jax.vmap(f)(actions[x]) for x, f in (decoders or {}).items()}
        parts = (_unstack(agents, actions[name]) for name, agents in groups.items())
        return env.join_actions({agent: x for part in parts for agent, x in part.items()})

    actor = rollouts.Actor(act, initial_memory(policy), decode, observe)
    carry, steps = rollouts.run(env.as_single_agent(), actor, carry, key, num_steps, mesh)
    # A policy that sees what is not finite has ended the episode, as a divergence.
    seen = trees.zero_non_finite({name: steps[name] for name in ("obs", "new_obs")})
    return carry, SampleBatch.from_trees(dict(steps) | seen)


def initial_memory(policy: JointPolicy) -> dict[str, Memory]:
    """By policy, with an axis for its agents, as the carry of `run` has it."""
    groups = policy.groups().items()
    return {k: trees.repeat(policy.policies[k].initial_memory(), len(x)) for k, x in groups}


def by_policy(
    env: MultiAgentEnvironment, policy: JointPolicy, steps: SampleBatch
) -> dict[str, SampleBatch]:
    """Each policy's rows of what `run` gave, with `global_state` and `new_global_state`, if any."""
    rewards = env.agent_rewards(steps["rewards"])
    shared = {name: steps[name] for name in _SHARED}
    if steps["obs"][1] is not None:
        shared |= {"global_state": steps["obs"][1], "new_global_state": steps["new_obs"][1]}

    def rows(name: str, agents: list[AgentID]) -> SampleBatch:
        logp = jnp.stack([steps["action_logp"][agent] for agent in agents], axis=2)
        numbers = np.array([[[env.agents.index(agent) for agent in agents]]], np.int32)
        own = {
            "obs": steps["obs"][0][name],
            "new_obs": steps["new_obs"][0][name],
            "actions": steps["actions"][name],
            "rewards": jnp.stack([rewards[agent] for agent in agents], axis=2),
            "action_logp": logp,
            "action_prob": jnp.exp(logp),
            "agent_index": jnp.broadcast_to(numbers, logp.shape),
        }
        own = jax.tree.map(lambda x: jax.lax.collapse(x.swapaxes(1, 2), 0, 2), own)
        return SampleBatch.from_trees(own | for_each(agents, shared))

    return {name: rows(name, agents) for name, agents in policy.groups().items()}


def for_each(agents: list[AgentID], tree: PyTree) -> PyTree:
    """Arrays [num_envs, ...], with a copy of an environment's row for each of these agents."""
    return jax.tree.map(lambda x: jnp.repeat(x, len(agents), axis=0), tree)


def as_vector(tree: PyTree) -> jax.Array:
    return flatten(tuple((k, jnp.shape(x)) for k, x in sorted(named_leaves(tree).items())), tree)


def _stack(name: str, agents: list[AgentID], observations: ByAgent) -> PyTree:
    shapes = [jax.tree.map(jnp.shape, observations[agent]) for agent in agents]
    if any(shape != shapes[0] for shape in shapes):
        raise ValueError(
            f"The agents that share policy {name!r} have observations of different shapes: "
            f"{dict(zip(agents, shapes, strict=True))}."
        )
    return jax.tree.map(lambda *x: jnp.stack(x), *(observations[agent] for agent in agents))


def _unstack(agents: list[AgentID], tree: PyTree) -> ByAgent:
    return {agent: jax.tree.map(lambda x, i=i: x[i], tree) for i, agent in enumerate(agents)}
