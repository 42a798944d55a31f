"""Proximal policy optimisation (Schulman et al., 2017)."""

from __future__ import annotations

import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.sharding import Mesh

from jaxrl._core import sharding
from jaxrl.agents import experience, footprint, hyperparameters, squashing
from jaxrl.agents.base import Agent, Metrics, check_memory, checked, trained_in
from jaxrl.agents.losses import clipped_surrogate, generalized_advantages, masked_mean
from jaxrl.batch import SampleBatch, rollouts
from jaxrl.batch.rollouts import Carry
from jaxrl.control import Environment, foreign, wrapper_specs
from jaxrl.policies import MLPPolicy
from jaxrl.policies.mlp import critic_network, network_input
from jaxrl.policies.normalizer import Normalizer


class PPOState(struct.PyTreeNode):
    """Everything that a run needs in order to continue. `policy` is its result."""

    policy: MLPPolicy
    _critic: Any
    _targets: Normalizer  # the critic predicts in units of these, whatever the reward's scale
    _optimizer: Any
    _carry: Carry
    _returns: jax.Array  # [num_envs], of the episodes under way
    _key: jax.Array
    _global: Normalizer | None = None  # of the global state, if the critic sees that too

    def value(self, observation: Any) -> jax.Array:
        """The critic's estimate of the discounted return from one observation."""
        return self._value(observation, None)

    def _value(self, observation: Any, global_state: jax.Array | None) -> jax.Array:
        prediction = self._predict(network_input(self.policy, observation), global_state)
        return self._targets.denormalize(prediction)

    def _predict(self, features: jax.Array, global_state: jax.Array | None) -> jax.Array:
        if self._global is not None and global_state is not None:
            features = jnp.concatenate([features, self._global.standardize(global_state)])
        output: Any = critic_network(self.policy).apply(self._critic, features)
        return output[0]


class _Rows(NamedTuple):
    features: jax.Array
    global_state: jax.Array | None
    action: jax.Array
    logp: jax.Array
    advantage: jax.Array
    target: jax.Array
    valid: jax.Array


class PPO(Agent[Environment, PPOState]):
    """For continuous or discrete actions.

    An iteration collects `num_envs * num_steps` transitions, and makes `num_epochs` passes over
    them in `num_minibatches` parts. A `mesh` divides both among its devices.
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

    @checked(is_start=True, at_run_time=True)
    @foreign.jit()
    def init(self, env: Environment, key: jax.Array) -> PPOState:
        check_memory(self, env)
        policy_key, critic_key, start_key, key = jax.random.split(key, 4)
        carry = Carry.start(env, start_key, self.num_envs, mesh=self.mesh)
        observation, spec = jax.tree.map(lambda x: x[0], carry.observation), env.action_spec()
        policy = self._new_policy(observation, spec, policy_key)
        state = self._begin(policy.replace(wrappers=wrapper_specs.of(env)), critic_key)
        state = state.replace(_carry=carry, _returns=jnp.zeros(self.num_envs), _key=key)
        return experience.place(state, self.mesh)

    @checked()
    @foreign.jit()
    def step(self, env: Environment, state: PPOState) -> tuple[PPOState, Metrics]:
        state = trained_in(env, state)
        key, collect_key, fit_key = jax.random.split(state._key, 3)
        raw, decode = squashing.apart(state.policy)  # the batch holds actions before squashing
        actor = rollouts.Actor(functools.partial(rollouts.choose, raw, False), decode)
        carry, batch = rollouts.run(
            env, actor, state._carry, collect_key, self.num_steps, self.mesh
        )
        returns, metrics = experience.episode_metrics(state._returns, batch)
        state, losses = self._learn(state, batch, experience.usable(batch), fit_key)
        state = state.replace(_carry=carry, _returns=returns, _key=key)
        return experience.place(state, self.mesh), sharding.replicate(metrics | losses, self.mesh)

    def _check_sizes(self) -> None:
        hyperparameters.check_hidden_sizes(self.hidden_sizes)
        self._check_counts("num_envs", "num_steps", "num_epochs", "num_minibatches")
        if self.num_envs * self.num_steps % self.num_minibatches:
            raise ValueError(
                f"num_minibatches ({self.num_minibatches}) must divide num_envs * num_steps "
                f"({self.num_envs * self.num_steps})."
            )

    def _footprint(self, sizes: footprint.Sizes) -> dict[str, int]:
        rows = self.num_envs * self.num_steps
        rows_name = footprint.rollout_name(self.num_envs, self.num_steps)
        return {
            **footprint.of_rollout(sizes, self.num_envs, self.num_steps),
            **footprint.of_networks(sizes, self.hidden_sizes, 2, rows, rows_name),
            f"the minibatches of num_epochs ({self.num_epochs:,})": 4 * self.num_epochs * rows,
        }

    def _new_policy(self, observation: Any, spec: Any, key: jax.Array) -> MLPPolicy:
        sizes = self.hidden_sizes
        return MLPPolicy.create(observation, spec, key, sizes, activation=self.activation)

    def _begin(self, policy: MLPPolicy, key: jax.Array, global_size: int = 0) -> PPOState:
        """The part of the state that learns."""
        inputs = jnp.zeros(policy.normalizer.mean.size + global_size)
        critic = critic_network(policy).init(key, inputs)
        return PPOState(
            policy=policy,
            _critic=critic,
            _targets=Normalizer.create(()),
            _optimizer=self._optimizer().init((policy.params, policy.log_scale, critic)),
            _global=Normalizer.create((global_size,)) if global_size else None,
            **experience.NOT_ACTING,
        )

    def _learn(
        self, state: PPOState, batch: SampleBatch, valid: jax.Array, key: jax.Array
    ) -> tuple[PPOState, Metrics]:
        rows = self._label(state, batch, valid)
        entropy = _entropy(state.policy, rows)
        state = state.replace(_targets=state._targets.update(rows.target, rows.valid))
        state, losses = self._fit(state, rows, key)

        # Last, so that the networks that are fitted start out as those that acted and judged.
        state = state.replace(policy=experience.normalize_by(state.policy, batch["obs"], valid))
        if state._global is not None and rows.global_state is not None:
            state = state.replace(_global=state._global.update(rows.global_state, rows.valid))
        return state, experience.void_unless_finite(state.policy, losses) | {"entropy": entropy}

    def _label(self, state: PPOState, batch: SampleBatch, valid: jax.Array) -> _Rows:
        """The batch's rows on one axis, with their advantages and value targets."""
        value = jax.vmap(jax.vmap(state._value))
        values = value(batch["obs"], batch.get("global_state"))
        continues = ~(batch["terminateds"] | batch["truncateds"]) & jnp.roll(valid, -1, axis=1)
        advantages = jax.vmap(generalized_advantages, (0, 0, 0, 0, 0, None))(
            jnp.where(valid, batch["rewards"], 0),
            self.gamma * batch["discounts"],
            values,
            value(batch["new_obs"], batch.get("new_global_state")),
            continues,
            self.gae_lambda,
        )
        centred = advantages - masked_mean(advantages, valid)
        scaled = centred / jnp.sqrt(masked_mean(centred**2, valid) + 1e-12)
        features = jax.vmap(jax.vmap(functools.partial(network_input, state.policy)))(batch["obs"])
        rows = _Rows(
            features,
            batch.get("global_state"),
            batch["actions"],
            batch["action_logp"],
            scaled,
            values + advantages,
            valid,
        )
        return jax.tree.map(lambda x: x.reshape(batch.count, *x.shape[2:]), rows)

    def _fit(self, state: PPOState, rows: _Rows, key: jax.Array) -> tuple[PPOState, Metrics]:
        def with_weights(weights: Any) -> PPOState:
            params, log_scale, critic = weights
            policy = state.policy.replace(params=params, log_scale=log_scale)
            return state.replace(policy=policy, _critic=critic)

        def descend(carry: Any, picks: jax.Array) -> tuple[Any, Metrics]:
            weights, optimizer = carry
            minibatch = jax.tree.map(lambda x: jax.vmap(operator.getitem)(x, picks), strata)
            gradient = jax.grad(lambda w: self._loss(with_weights(w), minibatch), has_aux=True)
            gradients, metrics = gradient(weights)
            updates, optimizer = self._optimizer().update(gradients, optimizer)
            return (optax.apply_updates(weights, updates), optimizer), metrics

        # A minibatch takes one row from each run of consecutive ones. Unlike a shuffle, that needs
        # no sort, and leaves every row on its device.
        parts = self.num_minibatches
        size = len(rows.valid) // parts
        strata = jax.tree.map(lambda x: x.reshape(size, parts, *x.shape[1:]), rows)
        offsets = jax.random.randint(key, (self.num_epochs, 1, size), 0, parts)
        picks = (offsets + jnp.arange(parts)[None, :, None]).reshape(-1, size) % parts
        weights = (state.policy.params, state.policy.log_scale, state._critic)
        (weights, optimizer), metrics = jax.lax.scan(descend, (weights, state._optimizer), picks)
        return with_weights(weights).replace(_optimizer=optimizer), jax.tree.map(jnp.mean, metrics)

    def _loss(self, state: PPOState, rows: _Rows) -> tuple[jax.Array, Metrics]:
        def row_terms(row: _Rows) -> Metrics:
            distribution = state.policy.raw_distribution(row.features)
            # An unusable row's action may be one at which gradients are not finite.
            action = jnp.where(row.valid, row.action, jax.lax.stop_gradient(distribution.mode()))
            logp = distribution.log_prob(action)
            prediction = state._predict(row.features, row.global_state)
            return {
                "policy_loss": clipped_surrogate(logp - row.logp, row.advantage, self.clip),
                "value_loss": (prediction - state._targets.normalize(row.target)) ** 2 / 2,
                "bonus": distribution.entropy(),
            }

        terms = {name: masked_mean(x, rows.valid) for name, x in jax.vmap(row_terms)(rows).items()}
        bonus = self.entropy_cost * terms.pop("bonus")
        return terms["policy_loss"] + terms["value_loss"] - bonus, terms

    def _optimizer(self) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(self.max_grad_norm), optax.adam(self.learning_rate)
        )


def _entropy(policy: MLPPolicy, rows: _Rows) -> jax.Array:
    """Of the actions that the environment got."""
    _, log_slopes = jax.vmap(functools.partial(squashing.to_unit, policy))(rows.action)
    return masked_mean(log_slopes - rows.logp, rows.valid) + squashing.space(policy).log_jacobian()
