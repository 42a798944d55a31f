"""Proximal policy optimisation (Schulman et al., 2017), for continuous actions."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl import trees
from jaxrl.agents.losses import clipped_surrogate, generalized_advantages, masked_mean
from jaxrl.batch import SampleBatch
from jaxrl.collect import Carry, unroll
from jaxrl.control import Environment
from jaxrl.normalizer import Normalizer
from jaxrl.policies import MLP, MLPPolicy, flatten, network_input

Metrics = dict[str, jax.Array]

_RUNAWAY = 1e10  # where MuJoCo, too, takes a value to have diverged


class PPOState(struct.PyTreeNode):
    """Everything that a run needs in order to continue. `policy` is its result."""

    policy: MLPPolicy
    _critic: Any
    _targets: Normalizer  # the critic predicts in units of these, whatever the reward's scale
    _optimizer: Any
    _carry: Carry
    _returns: jax.Array  # [num_envs], of the episodes under way
    _key: jax.Array

    def value(self, observation: Any) -> jax.Array:
        """The critic's estimate of the discounted return from one observation."""
        return self._targets.denormalize(_predict(self._critic, self.policy, observation))


class _Rows(NamedTuple):
    observation: Any
    action: jax.Array
    logp: jax.Array
    advantage: jax.Array
    target: jax.Array
    valid: jax.Array


class PPO(trees.Base):
    """Hyperparameters, and the algorithm. Floats are leaves, so they can be swept with `vmap`.

    An iteration collects `num_envs * num_steps` transitions, and makes `num_epochs` passes over
    them in `num_minibatches` parts.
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

    @jax.jit
    def init(self, env: Environment, key: jax.Array) -> PPOState:
        for name in ("num_envs", "num_steps", "num_epochs", "num_minibatches"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, not {getattr(self, name)}.")
        if self.num_envs * self.num_steps % self.num_minibatches:
            raise ValueError(
                f"num_minibatches ({self.num_minibatches}) must divide num_envs * num_steps "
                f"({self.num_envs * self.num_steps})."
            )
        policy_key, critic_key, start_key, key = jax.random.split(key, 4)
        carry = Carry.start(env, start_key, self.num_envs)
        observation = jax.tree.map(lambda x: x[0], carry.observation)
        policy = MLPPolicy.create(observation, env.action_spec(), policy_key, self.hidden_sizes)
        critic = MLP(policy.hidden_sizes, 1).init(critic_key, policy.normalizer.mean)
        optimizer = self._optimizer().init((policy.params, policy.log_scale, critic))
        returns = jnp.zeros(self.num_envs)
        return PPOState(policy, critic, Normalizer.create(()), optimizer, carry, returns, key)

    @jax.jit(static_argnames="num_iterations")
    def train(
        self, env: Environment, state: PPOState, num_iterations: int
    ) -> tuple[PPOState, Metrics]:
        """`step`, scanned. Each metric has shape [num_iterations]."""
        return jax.lax.scan(lambda state, _: self.step(env, state), state, length=num_iterations)

    @jax.jit
    def step(self, env: Environment, state: PPOState) -> tuple[PPOState, Metrics]:
        """One iteration.

        The metrics are `policy_loss`, `value_loss` and `entropy`; the number of `episodes` that
        ended, with their mean `episode_return` (NaN if none did); and how many `diverged`.
        """
        key, collect_key, fit_key = jax.random.split(state._key, 3)
        carry, batch = unroll(env, state.policy, state._carry, collect_key, self.num_steps)
        returns, metrics = _episode_metrics(state._returns, batch)

        rows = self._label(state, batch)
        state = state.replace(_targets=state._targets.update(rows.target, rows.valid))
        state, losses = self._fit(state, rows, fit_key)

        # Last, so that the policy that is fitted starts out as the one that acted.
        seen = jax.vmap(functools.partial(flatten, state.policy.layout))(rows.observation)
        policy = state.policy.replace(normalizer=state.policy.normalizer.update(seen, rows.valid))
        state = state.replace(policy=policy, _carry=carry, _returns=returns, _key=key)
        return state, metrics | losses

    def _label(self, state: PPOState, batch: SampleBatch) -> _Rows:
        """The batch's rows on one axis, with their advantages and value targets."""
        value = jax.vmap(jax.vmap(state.value))
        values, valid = value(batch["obs"]), _usable(batch)
        continues = ~(batch["terminateds"] | batch["truncateds"]) & jnp.roll(valid, -1, axis=1)
        advantages = jax.vmap(generalized_advantages, (0, 0, 0, 0, 0, None))(
            jnp.where(valid, batch["rewards"], 0),
            self.gamma * batch["discounts"],
            values,
            value(batch["new_obs"]),
            continues,
            self.gae_lambda,
        )
        centred = advantages - masked_mean(advantages, valid)
        scaled = centred / jnp.sqrt(masked_mean(centred**2, valid) + 1e-12)
        rows = _Rows(
            batch["obs"], batch["actions"], batch["action_logp"], scaled, values + advantages, valid
        )
        return jax.tree.map(lambda x: x.reshape(batch.count, *x.shape[2:]), rows)

    def _fit(self, state: PPOState, rows: _Rows, key: jax.Array) -> tuple[PPOState, Metrics]:
        def with_weights(weights: Any) -> PPOState:
            params, log_scale, critic = weights
            policy = state.policy.replace(params=params, log_scale=log_scale)
            return state.replace(policy=policy, _critic=critic)

        def descend(carry: Any, picks: jax.Array) -> tuple[Any, Metrics]:
            weights, optimizer = carry
            minibatch = jax.tree.map(lambda x: x[picks], rows)
            gradient = jax.grad(lambda w: self._loss(with_weights(w), minibatch), has_aux=True)
            gradients, metrics = gradient(weights)
            updates, optimizer = self._optimizer().update(gradients, optimizer)
            return (optax.apply_updates(weights, updates), optimizer), metrics

        shuffle = functools.partial(jax.random.permutation, x=len(rows.valid))
        orders = jax.vmap(shuffle)(jax.random.split(key, self.num_epochs))
        orders = orders.reshape(self.num_epochs * self.num_minibatches, -1)
        weights = (state.policy.params, state.policy.log_scale, state._critic)
        (weights, optimizer), metrics = jax.lax.scan(descend, (weights, state._optimizer), orders)
        return with_weights(weights).replace(_optimizer=optimizer), jax.tree.map(jnp.mean, metrics)

    def _loss(self, state: PPOState, rows: _Rows) -> tuple[jax.Array, Metrics]:
        def row_terms(row: _Rows) -> Metrics:
            distribution = state.policy.distribution(row.observation)
            # An unusable row's action may be one at which gradients are not finite.
            action = jnp.where(row.valid, row.action, jax.lax.stop_gradient(distribution.mode()))
            logp = distribution.log_prob(action)
            prediction = _predict(state._critic, state.policy, row.observation)
            return {
                "policy_loss": clipped_surrogate(logp - row.logp, row.advantage, self.clip),
                "value_loss": (prediction - state._targets.normalize(row.target)) ** 2 / 2,
                "entropy": -logp,
            }

        terms = {name: masked_mean(x, rows.valid) for name, x in jax.vmap(row_terms)(rows).items()}
        # The entropy of the normal before squashing, up to a constant.
        bonus = self.entropy_cost * state.policy.log_scale.sum()
        return terms["policy_loss"] + terms["value_loss"] - bonus, terms

    def _optimizer(self) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(self.max_grad_norm), optax.adam(self.learning_rate)
        )


def _predict(critic: Any, policy: MLPPolicy, observation: Any) -> jax.Array:
    output: Any = MLP(policy.hidden_sizes, 1).apply(critic, network_input(policy, observation))
    return output[0]


def _usable(batch: SampleBatch) -> jax.Array:
    """The rows that are no part of a divergence, whose values are huge long before it ends."""

    def spread_back(is_doomed: jax.Array, step: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
        ended, diverged = step
        is_doomed = jnp.where(ended, diverged, is_doomed)
        return is_doomed, is_doomed

    steps = (batch["terminateds"] | batch["truncateds"]).T, batch["diverged"].T
    doomed = jax.lax.scan(spread_back, jnp.zeros_like(steps[0][0]), steps, reverse=True)[1].T
    for x in jax.tree.leaves((batch["obs"], batch["rewards"])):  # its end may be in the next batch
        doomed |= (jnp.abs(x.astype(float)) > _RUNAWAY).reshape(*batch.shape, -1).any(axis=-1)
    return ~doomed


def _episode_metrics(returns: jax.Array, batch: SampleBatch) -> tuple[jax.Array, Metrics]:
    """The returns of the episodes under way after `batch`, and metrics of those that ended."""

    def add(total: jax.Array, step: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        reward, ended = step
        return jnp.where(ended, 0, total + reward), jnp.where(ended, total + reward, 0)

    ended = batch["terminateds"] | batch["truncateds"]
    returns, finished = jax.lax.scan(add, returns, (batch["rewards"].T, ended.T))
    return returns, {
        "episodes": ended.sum(),
        "episode_return": finished.sum() / ended.sum(),
        "diverged": batch["diverged"].sum(),
    }
