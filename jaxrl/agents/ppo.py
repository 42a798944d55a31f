"""Proximal policy optimisation (Schulman et al., 2017)."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from flax import linen, struct
from jax.sharding import Mesh

from jaxrl import networks
from jaxrl._core import quick_keys, sharding, trees
from jaxrl._core.types import Memory, Observation, Params, PyTree, Spec
from jaxrl.agents import (
    experience,
    footprint,
    fusing,
    hyperparameters,
    minibatches,
    placement,
    ppo_state,
    squashing,
)
from jaxrl.agents.base import Agent, Metrics, Presets, checked, trained_in
from jaxrl.agents.critic import Critic, default_module
from jaxrl.agents.hyperparameters import Range
from jaxrl.agents.losses import clipped_surrogate, generalized_advantages, masked_mean
from jaxrl.agents.ppo_state import Inputs, Memories, PPOState, Rows
from jaxrl.batch import SampleBatch, rollouts
from jaxrl.batch.rollouts import Carry
from jaxrl.control import Environment, foreign, wrapper_specs
from jaxrl.distributions import Distribution
from jaxrl.policies import NetworkPolicy, Normalizer


class PPO(Agent[Environment, PPOState]):
    """Proximal policy optimisation, for continuous, discrete or structured actions.

    An iteration collects `num_envs * num_steps` transitions, and makes `num_epochs` passes over
    them in `num_minibatches` parts. A `mesh` shards both over its devices.

    Attributes:
      learning_rate: Adam's.
      gamma: the discount.
      gae_lambda: the decay of generalised advantage estimation.
      clip: how far a probability ratio may leave 1 before its gradient is cut.
      entropy_cost: the weight of the entropy bonus.
      max_grad_norm: gradients are scaled down to this global norm.
      hidden_sizes: of the default actor and critic, which are each a `networks.MLP`.
      activation: theirs: "tanh" or "relu".
      actor: a Linen module from an observation to features, which may be recurrent.
      critic: another. A recurrent actor that sees the whole observation is its own default.
      actor_keys: the keys of the observation that the actor sees. The critic sees all.
      sequence_length: the most steps that a gradient goes back through a memory.
    """

    learning_rate: float = 1e-3
    gamma: float = 0.995
    gae_lambda: float = 0.99
    clip: float = 0.2
    entropy_cost: float = 0.005
    max_grad_norm: float = 1.0
    num_envs: int = struct.field(pytree_node=False, default=32)
    num_steps: int = struct.field(pytree_node=False, default=1000)
    num_epochs: int = struct.field(pytree_node=False, default=4)
    num_minibatches: int = struct.field(pytree_node=False, default=32)
    hidden_sizes: tuple[int, ...] = struct.field(pytree_node=False, default=(64, 64))
    activation: str = struct.field(pytree_node=False, default="tanh", kw_only=True)
    mesh: Mesh | None = struct.field(pytree_node=False, default=None, kw_only=True)
    actor: linen.Module | None = struct.field(pytree_node=False, default=None, kw_only=True)
    critic: linen.Module | None = struct.field(pytree_node=False, default=None, kw_only=True)
    actor_keys: tuple[str, ...] | None = struct.field(pytree_node=False, default=None, kw_only=True)
    sequence_length: int = struct.field(pytree_node=False, default=64, kw_only=True)

    presets: ClassVar[Presets] = {"*": {"anneal": True, "gamma": 0.99, "gae_lambda": 0.95}}
    hyperparameter_ranges: ClassVar[Mapping[str, Range]] = hyperparameters.FLOATS

    @checked(at_run_time=True)
    @foreign.jit()
    def init(self, env: Environment, key: jax.Array) -> PPOState:
        footprint.check(self, env)
        policy_key, critic_key, start_key, key = jax.random.split(key, 4)
        carry = Carry.start(env, start_key, self.num_envs, mesh=self.mesh)
        observation, spec = jax.tree.map(lambda x: x[0], carry.observation), env.action_spec()
        policy = self.init_policy(observation, spec, policy_key).with_wrappers(
            wrapper_specs.of(env)
        )
        state = self.init_learner(policy, critic_key, observation, self.num_envs)
        carry = carry.replace(memory=trees.repeat(policy.initial_memory(), self.num_envs))
        state = state.replace(carry=carry, returns=jnp.zeros(self.num_envs), key=key)
        return placement.shard_state(state, self.mesh)

    @checked()
    @foreign.jit()
    def step(self, env: Environment, state: PPOState) -> tuple[PPOState, Metrics]:
        state = trained_in(env, state)
        key, own_key = jax.random.split(state.key)
        collect_key, fit_key = jax.random.split(quick_keys.of(own_key))
        # The batch holds actions before squashing.
        raw, decode = squashing.unsquashed(fusing.of_policy(state.policy, self.mesh))
        act = functools.partial(rollouts.choose, raw, False)
        actor = rollouts.Actor(act, raw.initial_memory(), decode)
        carry, batch = rollouts.run(env, actor, state.carry, collect_key, self.num_steps, self.mesh)
        returns, metrics = experience.episode_metrics(state.returns, batch)
        valid = experience.usable_rows(batch)
        state, losses = self.learn(state, batch, valid, fit_key, state.carry.memory)
        state = state.replace(carry=carry, returns=returns, key=key)
        return placement.shard_state(state, self.mesh), sharding.replicate(
            metrics | losses, self.mesh
        )

    def validate(self) -> None:
        hyperparameters.check_sizes(self, "num_envs", "num_steps", "num_epochs", "num_minibatches")
        hyperparameters.check_count("sequence_length", self.sequence_length)
        hyperparameters.check_modules(self)
        if self.num_envs * self.num_steps % self.num_minibatches:
            raise ValueError(
                f"num_minibatches ({self.num_minibatches}) must divide num_envs * num_steps "
                f"({self.num_envs * self.num_steps})."
            )

    def memory_needs(self, sizes: footprint.Sizes) -> dict[str, int]:
        rows = self.num_envs * self.num_steps
        rows_name = footprint.rollout_name(self.num_envs, self.num_steps)
        return {
            **footprint.of_rollout(sizes, self.num_envs, self.num_steps),
            **footprint.of_networks(sizes, self.hidden_sizes, 2, rows, rows_name),
            f"the minibatches of num_epochs ({self.num_epochs:,})": 4 * self.num_epochs * rows,
        }

    def init_policy(self, observation: Observation, spec: Spec, key: jax.Array) -> NetworkPolicy:
        actor = self.actor or networks.MLP(self.hidden_sizes, self.activation)
        return NetworkPolicy.of(actor, observation, spec, key, actor_keys=self.actor_keys)

    def init_learner(
        self,
        policy: NetworkPolicy,
        key: jax.Array,
        observation: Observation,
        num_envs: int,
        global_size: int = 0,
    ) -> PPOState:
        """A state with a new critic and optimiser, for `num_envs` that observe such shapes."""
        mlp = networks.MLP(self.hidden_sizes, self.activation)
        module = self.critic or default_module(policy, self.actor, mlp)
        critic = Critic.of(module, policy, observation, self.hidden_sizes)
        params = critic.init(key, extra=jnp.zeros(global_size) if global_size else None)
        return PPOState(
            policy=policy,
            critic=critic,
            critic_params=params,
            value_normalizer=Normalizer.create(()),
            opt_state=self._optimizer().init((policy.params, policy.log_scale, params)),
            global_normalizer=Normalizer.create((global_size,)) if global_size else None,
            critic_normalizer=critic.new_normalizer(policy),
            critic_memory=trees.repeat(critic.initial_memory(params), num_envs),
            **experience.NO_ENVS,
        )

    def learn(
        self, state: PPOState, batch: SampleBatch, valid: jax.Array, key: jax.Array, memory: Memory
    ) -> tuple[PPOState, Metrics]:
        """Updates the networks from a rollout's `valid` rows, whose actions are unsquashed.

        `memory` [num_envs, ...] is the policy's before the rollout.
        """
        start = Memories(memory, state.critic_memory)
        rows, last = self._prepare(fusing.of_state(state, self.mesh), batch, valid, start)
        entropy = _entropy(state.policy, rows)
        targets = state.value_normalizer.update(rows.target.ravel(), valid.ravel())
        state, losses = self._fit(state.replace(value_normalizer=targets), rows, key)

        # Last, so that the networks that are fitted start out as those that acted and judged.
        state = experience.normalize_by(state, batch["obs"], valid)
        if state.global_normalizer is not None:
            seen = batch["global_state"].reshape(batch.count, -1), valid.ravel()
            state = state.replace(global_normalizer=state.global_normalizer.update(*seen))
        weights = state.replace(**experience.NO_ENVS, critic_memory=None)
        losses = experience.nan_unless_finite(weights, losses) | {"entropy": entropy}
        return state.replace(critic_memory=last.critic), losses

    def _prepare(
        self, state: PPOState, batch: SampleBatch, valid: jax.Array, start: Memories
    ) -> tuple[Rows, Memories]:
        """The batch's rows with their advantages and value targets, and the memories after it."""
        see = _each(functools.partial(ppo_state.inputs_of, state))
        inputs = see(batch["obs"], batch.get("global_state"))
        last, before, after, is_first = start, start, start, None
        if jax.tree.leaves(start):
            is_first = batch["t"] == 0
            last, (before, after) = jax.vmap(ppo_state.recall, (None, 0, 0, 0))(
                state, start, inputs, is_first
            )

        @_each
        def value(memory: Memory, inputs: Inputs) -> jax.Array:
            return state.value_normalizer.denormalize(ppo_state.predict(state, memory, inputs)[1])

        values = value(before.critic, inputs)
        continues = ~(batch["terminateds"] | batch["truncateds"]) & jnp.roll(valid, -1, axis=1)
        advantages = jax.vmap(generalized_advantages, (0, 0, 0, 0, 0, None))(
            jnp.where(valid, batch["rewards"], 0),
            self.gamma * batch["discounts"],
            values,
            value(after.critic, see(batch["new_obs"], batch.get("new_global_state"))),
            continues,
            self.gae_lambda,
        )
        centred = advantages - masked_mean(advantages, valid)
        scaled = centred / jnp.sqrt(masked_mean(centred**2, valid) + 1e-12)
        logged = batch["actions"], batch["action_logp"]
        return Rows(inputs, before, is_first, *logged, scaled, values + advantages, valid), last

    def _fit(self, state: PPOState, rows: Rows, key: jax.Array) -> tuple[PPOState, Metrics]:
        def with_weights(weights: Params) -> PPOState:
            params, log_scale, critic = weights
            policy = state.policy.replace(params=params, log_scale=log_scale)
            return state.replace(policy=policy, critic_params=critic)

        def loss(weights: Params, minibatch: Rows) -> tuple[jax.Array, Metrics]:
            return self._loss(fusing.of_state(with_weights(weights), self.mesh), minibatch)

        def descend(carry: PyTree, picks: jax.Array) -> tuple[PyTree, Metrics]:
            (weights, opt_state), minibatch = carry, take(picks)
            gradients, metrics = jax.grad(loss, has_aux=True)(weights, minibatch)
            updates, opt_state = self._optimizer().update(gradients, opt_state)
            return (optax.apply_updates(weights, updates), opt_state), metrics

        if rows.is_first is None:
            rows = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), rows)
        else:
            cut_key, key = jax.random.split(key)
            sizes = self.sequence_length, self.num_minibatches
            rows, follows, is_new = minibatches.sequences(rows, cut_key, *sizes)
            rows = rows._replace(follows=follows, valid=rows.valid & is_new)
        picks, take = minibatches.deal(rows, key, self.num_epochs, self.num_minibatches)
        weights = (state.policy.params, state.policy.log_scale, state.critic_params)
        (weights, opt_state), metrics = jax.lax.scan(descend, (weights, state.opt_state), picks)
        return with_weights(weights).replace(opt_state=opt_state), jax.tree.map(jnp.mean, metrics)

    def _loss(self, state: PPOState, rows: Rows) -> tuple[jax.Array, Metrics]:
        def row_terms(row: Rows, distribution: Distribution, prediction: jax.Array) -> Metrics:
            # An unusable row's action may be one at which gradients are not finite.
            action = trees.select(row.valid, row.action, jax.lax.stop_gradient(distribution.mode()))
            logp = distribution.log_prob(action)
            return {
                "policy_loss": clipped_surrogate(logp - row.logp, row.advantage, self.clip),
                "value_loss": (prediction - state.value_normalizer.normalize(row.target)) ** 2 / 2,
                "bonus": distribution.entropy(),
            }

        if rows.follows is None:
            forward = jax.vmap(functools.partial(ppo_state.forward, state))
            each = jax.vmap(row_terms)(rows, *forward(rows.memories, rows.inputs)[1])
        else:
            each = _each(row_terms)(rows, *jax.vmap(ppo_state.unroll, (None, 0))(state, rows))
        terms = {name: masked_mean(x, rows.valid) for name, x in each.items()}
        bonus = self.entropy_cost * terms.pop("bonus")
        return terms["policy_loss"] + terms["value_loss"] - bonus, terms

    def _optimizer(self) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(self.max_grad_norm), optax.adam(self.learning_rate)
        )


def _each(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """For arguments with two leading axes, which it maps over as one, so as one kernel's rows."""

    def mapped(*args: PyTree) -> PyTree:
        shape = jax.tree.leaves(args)[0].shape[:2]
        results = jax.vmap(function)(*jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), args))
        return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), results)

    return mapped


def _entropy(policy: NetworkPolicy, rows: Rows) -> jax.Array:
    """Of the actions that the environment got."""
    _, log_slopes = _each(functools.partial(squashing.to_unit, policy))(rows.action)
    return masked_mean(log_slopes - rows.logp, rows.valid) + squashing.log_jacobian(policy)
