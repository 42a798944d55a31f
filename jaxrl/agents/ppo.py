"""Proximal policy optimisation (Schulman et al., 2017)."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.sharding import Mesh

from jaxrl._core import sharding
from jaxrl._core.types import Observation, Params, PyTree, Spec
from jaxrl.agents import experience, footprint, hyperparameters, presets, squashing
from jaxrl.agents.base import Agent, Metrics, checked, trained_in
from jaxrl.agents.hyperparameters import Range
from jaxrl.agents.losses import clipped_surrogate, generalized_advantages, masked_mean
from jaxrl.agents.presets import Presets
from jaxrl.batch import SampleBatch, rollouts
from jaxrl.batch.rollouts import Carry
from jaxrl.control import Environment, foreign, wrapper_specs
from jaxrl.policies import MLPPolicy
from jaxrl.policies.mlp import critic_network, network_input
from jaxrl.policies.normalizer import Normalizer


class PPOState(struct.PyTreeNode):
    """Everything that a run of PPO needs in order to continue.

    Attributes:
      policy: the run's result.
      critic_params: the critic's weights.
      value_normalizer: of the critic's targets. It predicts in those units, whatever the rewards'.
      opt_state: the optimiser's.
      carry: the environments.
      returns: [num_envs], so far, of the episodes under way.
      key: for the next iteration.
      global_normalizer: of the global state, if the critic sees that too.
    """

    policy: MLPPolicy
    critic_params: Params
    value_normalizer: Normalizer
    opt_state: optax.OptState
    carry: Carry
    returns: jax.Array
    key: jax.Array
    global_normalizer: Normalizer | None = None

    def value(self, observation: Observation, global_state: jax.Array | None = None) -> jax.Array:
        """The critic's estimate of the discounted return from one observation."""
        prediction = self._predict(network_input(self.policy, observation), global_state)
        return self.value_normalizer.denormalize(prediction)

    def _predict(self, features: jax.Array, global_state: jax.Array | None) -> jax.Array:
        if self.global_normalizer is not None and global_state is not None:
            features = jnp.concatenate([features, self.global_normalizer.standardize(global_state)])
        output: PyTree = critic_network(self.policy).apply(self.critic_params, features)
        return output[0]


class _Minibatch(NamedTuple):
    features: jax.Array
    global_state: jax.Array | None
    action: jax.Array
    logp: jax.Array
    advantage: jax.Array
    target: jax.Array
    valid: jax.Array


class PPO(Agent[Environment, PPOState]):
    """Proximal policy optimisation, for continuous or discrete actions.

    An iteration collects `num_envs * num_steps` transitions, and makes `num_epochs` passes over
    them in `num_minibatches` parts. A `mesh` shards both over its devices.

    Attributes:
      learning_rate: Adam's.
      gamma: the discount.
      gae_lambda: the decay of generalised advantage estimation.
      clip: how far a probability ratio may leave 1 before its gradient is cut.
      entropy_cost: the weight of the entropy bonus.
      max_grad_norm: gradients are scaled down to this global norm.
      hidden_sizes: of the policy's network, and of the critic's.
      activation: "tanh" or "relu".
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

    presets: ClassVar[Presets] = presets.PPO
    hyperparameter_ranges: ClassVar[Mapping[str, Range]] = hyperparameters.FLOATS

    @checked(at_run_time=True)
    @foreign.jit()
    def init(self, env: Environment, key: jax.Array) -> PPOState:
        footprint.check(self, env)
        policy_key, critic_key, start_key, key = jax.random.split(key, 4)
        carry = Carry.start(env, start_key, self.num_envs, mesh=self.mesh)
        observation, spec = jax.tree.map(lambda x: x[0], carry.observation), env.action_spec()
        policy = self.init_policy(observation, spec, policy_key)
        state = self.init_learner(policy.replace(wrappers=wrapper_specs.of(env)), critic_key)
        state = state.replace(carry=carry, returns=jnp.zeros(self.num_envs), key=key)
        return experience.shard_state(state, self.mesh)

    @checked()
    @foreign.jit()
    def step(self, env: Environment, state: PPOState) -> tuple[PPOState, Metrics]:
        state = trained_in(env, state)
        key, collect_key, fit_key = jax.random.split(state.key, 3)
        raw, decode = squashing.unsquashed(state.policy)  # the batch holds actions before squashing
        actor = rollouts.Actor(functools.partial(rollouts.choose, raw, False), decode)
        carry, batch = rollouts.run(env, actor, state.carry, collect_key, self.num_steps, self.mesh)
        returns, metrics = experience.episode_metrics(state.returns, batch)
        state, losses = self.learn(state, batch, experience.usable_rows(batch), fit_key)
        state = state.replace(carry=carry, returns=returns, key=key)
        return experience.shard_state(state, self.mesh), sharding.replicate(
            metrics | losses, self.mesh
        )

    def validate(self) -> None:
        hyperparameters.check_sizes(self, "num_envs", "num_steps", "num_epochs", "num_minibatches")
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

    def init_policy(self, observation: Observation, spec: Spec, key: jax.Array) -> MLPPolicy:
        sizes = self.hidden_sizes
        return MLPPolicy.create(observation, spec, key, sizes, activation=self.activation)

    def init_learner(self, policy: MLPPolicy, key: jax.Array, global_size: int = 0) -> PPOState:
        """A state with a new critic and optimiser, and no environments."""
        inputs = jnp.zeros(policy.normalizer.mean.size + global_size)
        critic = critic_network(policy).init(key, inputs)
        return PPOState(
            policy=policy,
            critic_params=critic,
            value_normalizer=Normalizer.create(()),
            opt_state=self._optimizer().init((policy.params, policy.log_scale, critic)),
            global_normalizer=Normalizer.create((global_size,)) if global_size else None,
            **experience.NO_ENVS,
        )

    def learn(
        self, state: PPOState, batch: SampleBatch, valid: jax.Array, key: jax.Array
    ) -> tuple[PPOState, Metrics]:
        """Updates the networks from a rollout's `valid` rows, whose actions are unsquashed."""
        rows = self._prepare(state, batch, valid)
        entropy = _entropy(state.policy, rows)
        state = state.replace(
            value_normalizer=state.value_normalizer.update(rows.target, rows.valid)
        )
        state, losses = self._fit(state, rows, key)

        # Last, so that the networks that are fitted start out as those that acted and judged.
        state = state.replace(policy=experience.normalize_by(state.policy, batch["obs"], valid))
        if state.global_normalizer is not None and rows.global_state is not None:
            state = state.replace(
                global_normalizer=state.global_normalizer.update(rows.global_state, rows.valid)
            )
        weights = state.replace(**experience.NO_ENVS)
        return state, experience.nan_unless_finite(weights, losses) | {"entropy": entropy}

    def _prepare(self, state: PPOState, batch: SampleBatch, valid: jax.Array) -> _Minibatch:
        """The batch's rows on one axis, with their advantages and value targets."""
        value = jax.vmap(jax.vmap(state.value))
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
        rows = _Minibatch(
            features,
            batch.get("global_state"),
            batch["actions"],
            batch["action_logp"],
            scaled,
            values + advantages,
            valid,
        )
        return jax.tree.map(lambda x: x.reshape(batch.count, *x.shape[2:]), rows)

    def _fit(self, state: PPOState, rows: _Minibatch, key: jax.Array) -> tuple[PPOState, Metrics]:
        def with_weights(weights: Params) -> PPOState:
            params, log_scale, critic = weights
            policy = state.policy.replace(params=params, log_scale=log_scale)
            return state.replace(policy=policy, critic_params=critic)

        def descend(carry: PyTree, picks: jax.Array) -> tuple[PyTree, Metrics]:
            weights, opt_state = carry
            minibatch = jax.tree.map(lambda x: jax.vmap(operator.getitem)(x, picks), strata)
            gradient = jax.grad(lambda w: self._loss(with_weights(w), minibatch), has_aux=True)
            gradients, metrics = gradient(weights)
            updates, opt_state = self._optimizer().update(gradients, opt_state)
            return (optax.apply_updates(weights, updates), opt_state), metrics

        # A minibatch takes one row from each run of consecutive ones. Unlike a shuffle, that needs
        # no sort, and leaves every row on its device.
        parts = self.num_minibatches
        size = len(rows.valid) // parts
        strata = jax.tree.map(lambda x: x.reshape(size, parts, *x.shape[1:]), rows)
        offsets = jax.random.randint(key, (self.num_epochs, 1, size), 0, parts)
        picks = (offsets + jnp.arange(parts)[None, :, None]).reshape(-1, size) % parts
        weights = (state.policy.params, state.policy.log_scale, state.critic_params)
        (weights, opt_state), metrics = jax.lax.scan(descend, (weights, state.opt_state), picks)
        return with_weights(weights).replace(opt_state=opt_state), jax.tree.map(jnp.mean, metrics)

    def _loss(self, state: PPOState, rows: _Minibatch) -> tuple[jax.Array, Metrics]:
        def row_terms(row: _Minibatch) -> Metrics:
            distribution = state.policy.raw_distribution(row.features)
            # An unusable row's action may be one at which gradients are not finite.
            action = jnp.where(row.valid, row.action, jax.lax.stop_gradient(distribution.mode()))
            logp = distribution.log_prob(action)
            prediction = state._predict(row.features, row.global_state)
            return {
                "policy_loss": clipped_surrogate(logp - row.logp, row.advantage, self.clip),
                "value_loss": (prediction - state.value_normalizer.normalize(row.target)) ** 2 / 2,
                "bonus": distribution.entropy(),
            }

        terms = {name: masked_mean(x, rows.valid) for name, x in jax.vmap(row_terms)(rows).items()}
        bonus = self.entropy_cost * terms.pop("bonus")
        return terms["policy_loss"] + terms["value_loss"] - bonus, terms

    def _optimizer(self) -> optax.GradientTransformation:
        return optax.chain(
            optax.clip_by_global_norm(self.max_grad_norm), optax.adam(self.learning_rate)
        )


def _entropy(policy: MLPPolicy, rows: _Minibatch) -> jax.Array:
    """Of the actions that the environment got."""
    _, log_slopes = jax.vmap(functools.partial(squashing.to_unit, policy))(rows.action)
    return masked_mean(log_slopes - rows.logp, rows.valid) + squashing.space(policy).log_jacobian()
