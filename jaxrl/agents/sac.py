"""Soft actor-critic (Haarnoja et al., 2018), with twin critics and a learned temperature."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from jaxrl._core import trees
from jaxrl.agents import experience, footprint, hyperparameters, squashing
from jaxrl.agents.base import Agent, Metrics, check_memory, checked, trained_in
from jaxrl.agents.losses import masked_mean, soft_target
from jaxrl.agents.replay import Replay
from jaxrl.batch import SampleBatch
from jaxrl.batch.rollouts import Carry, unroll
from jaxrl.control import Environment, foreign, wrapper_specs
from jaxrl.policies import MLPPolicy
from jaxrl.policies.mlp import critic_network, network_input

_WARMUP_GAIN = 3.0  # makes a random network's outputs about 1


class _Learned(NamedTuple):
    actor: Any
    critics: tuple[Any, Any]
    log_temperature: jax.Array


class SACState(struct.PyTreeNode):
    """Everything that a run needs in order to continue. `policy` is its result."""

    policy: MLPPolicy
    replay: Replay
    _critics: tuple[Any, Any]
    _slow_critics: tuple[Any, Any]
    _log_temperature: jax.Array
    _optimizer: Any
    _carry: Carry
    _returns: jax.Array  # [num_envs], of the episodes under way
    _key: jax.Array

    def value(self, observation: Any) -> jax.Array:
        """The critics' estimate for the policy's mode, with the entropy bonus of later steps."""
        features = network_input(self.policy, observation)
        action, _ = squashing.to_unit(self.policy, self.policy.raw_distribution(features).mode())
        return jnp.minimum(*_q_values(self.policy, self._critics, features, action))


class _Rows(NamedTuple):
    features: jax.Array
    action: jax.Array  # in [-1, 1]
    reward: jax.Array
    discount: jax.Array
    next_features: jax.Array
    valid: jax.Array
    noise: jax.Array  # [2, *action], for the actions that the policy would take now and next


class SAC(Agent[Environment, SACState]):
    """For continuous actions.

    An iteration adds `num_envs * num_steps` transitions to the replay buffer and, once that holds
    `warmup_steps`, takes `num_updates` gradient steps on `batch_size` rows each. Until then, each
    iteration acts with a new random network.

    Attributes:
      target_rate: the share by which the slow critics follow the critics at each update.
      target_entropy: in nats for each coordinate of an action that is scaled to [-1, 1].
    """

    learning_rate: float = 1e-3
    gamma: float = 0.99
    target_rate: float = 0.01
    target_entropy: float = -1.0
    initial_temperature: float = 0.1
    num_envs: int = struct.field(pytree_node=False, default=4)
    num_steps: int = struct.field(pytree_node=False, default=25)
    num_updates: int = struct.field(pytree_node=False, default=100)
    batch_size: int = struct.field(pytree_node=False, default=256)
    buffer_size: int = struct.field(pytree_node=False, default=250_000)
    warmup_steps: int = struct.field(pytree_node=False, default=2000)
    hidden_sizes: tuple[int, ...] = struct.field(pytree_node=False, default=(128, 128))

    @checked(is_start=True, at_run_time=True)
    @foreign.jit()
    def init(self, env: Environment, key: jax.Array) -> SACState:
        check_memory(self, env)
        policy_key, start_key, key, *critic_keys = jax.random.split(key, 5)
        carry = Carry.start(env, start_key, self.num_envs)
        observation, spec = jax.tree.map(lambda x: x[0], carry.observation), env.action_spec()
        policy = self._new_policy(observation, spec, policy_key)
        policy = policy.replace(wrappers=wrapper_specs.of(env))
        _, batch = jax.eval_shape(lambda: unroll(env, policy, carry, key, self.num_steps))
        state = self._begin(policy, critic_keys, batch)
        return state.replace(_carry=carry, _returns=jnp.zeros(self.num_envs), _key=key)

    @checked()
    @foreign.jit()
    def step(self, env: Environment, state: SACState) -> tuple[SACState, Metrics]:
        """One iteration. The metrics add `temperature`; the losses are 0 during the warm-up."""
        state = trained_in(env, state)
        key, actor_key, collect_key, fit_key = jax.random.split(state._key, 4)
        actor = self._explorer(state, actor_key)
        carry, batch = unroll(env, actor, state._carry, collect_key, self.num_steps)
        returns, metrics = experience.episode_metrics(state._returns, batch)
        state, valid = state.replace(**experience.NOT_ACTING), experience.usable(batch)
        state, losses = self._learn(state, batch, valid, *jax.random.split(fit_key))
        return state.replace(_carry=carry, _returns=returns, _key=key), metrics | losses

    def _check_sizes(self) -> None:
        hyperparameters.check_hidden_sizes(self.hidden_sizes)
        self._check_counts("num_envs", "num_steps", "num_updates", "batch_size", "buffer_size")
        hyperparameters.check_count("warmup_steps", self.warmup_steps, least=0)
        if self.warmup_steps > self.buffer_size:
            raise ValueError(
                f"warmup_steps ({self.warmup_steps}) must fit in buffer_size ({self.buffer_size})."
            )

    def _footprint(self, sizes: footprint.Sizes) -> dict[str, int]:
        batch = f"batch_size ({self.batch_size:,})"
        drawn = f"the rows of num_updates ({self.num_updates:,}) by {batch}"
        return {
            **footprint.of_rollout(sizes, self.num_envs, self.num_steps),
            **footprint.of_networks(sizes, self.hidden_sizes, 3, self.batch_size, batch),
            f"buffer_size ({self.buffer_size:,})": self.buffer_size * sizes.transition,
            drawn: self.num_updates * self.batch_size * (2 * sizes.observation + 3 * sizes.action),
        }

    def _new_policy(self, observation: Any, spec: Any, key: jax.Array) -> MLPPolicy:
        return MLPPolicy.create(
            observation, spec, key, self.hidden_sizes, activation="relu", adaptive_scale=True
        )

    def _begin(self, policy: MLPPolicy, keys: Sequence[jax.Array], like: SampleBatch) -> SACState:
        """The part of the state that learns, from batches of the shape of `like`."""
        if policy.num_choices:
            raise ValueError("SAC needs continuous actions. PPO takes discrete ones.")
        inputs = jnp.zeros(policy.normalizer.mean.size + policy.log_scale.size)
        first, second = (critic_network(policy).init(key, inputs) for key in keys)
        log_temperature = trees.as_arrays(jnp.log(self.initial_temperature))
        learned = _Learned(policy.params, (first, second), log_temperature)
        return SACState(
            policy=policy,
            replay=Replay._empty(like, self.buffer_size),
            _critics=learned.critics,
            _slow_critics=learned.critics,
            _log_temperature=log_temperature,
            _optimizer=optax.adam(self.learning_rate).init(learned),
            **experience.NOT_ACTING,
        )

    def _explorer(self, state: SACState, key: jax.Array) -> MLPPolicy:
        is_cold = state.replay.count < self.warmup_steps
        return trees.select(is_cold, _random_like(state.policy, key), state.policy)

    def _learn(
        self,
        state: SACState,
        batch: SampleBatch,
        valid: jax.Array,
        rows_key: jax.Array,
        noise_key: jax.Array,
        together: int = 1,
    ) -> tuple[SACState, Metrics]:
        """The rows of `together` neighbouring environments are always replayed as one."""
        policy = experience.normalize_by(state.policy, batch["obs"], valid)
        replay = state.replay._add(batch, valid)
        # Every update's rows at once: one large gather beats many small.
        drawn = replay._sample(rows_key, self.num_updates * self.batch_size, together)
        rows, state = self._label(policy, *drawn, noise_key), state.replace(policy=policy)

        idle = dict.fromkeys(["policy_loss", "value_loss", "entropy"], jnp.zeros(()))
        is_warm, bare = replay.count >= self.warmup_steps, state.replace(replay=None)
        state, losses = jax.lax.cond(is_warm, self._fit, lambda x, _: (x, idle), bare, rows)
        losses = experience.void_unless_finite(state.policy, losses)
        temperature = jnp.exp(state._log_temperature)
        return state.replace(replay=replay), losses | {"temperature": temperature}

    def _label(
        self, policy: MLPPolicy, columns: dict[str, Any], valid: jax.Array, key: jax.Array
    ) -> _Rows:
        """Replayed rows, with the axes [num_updates, batch_size]."""
        features = jax.vmap(functools.partial(network_input, policy))
        rows = _Rows(
            features(columns["obs"]),
            squashing.space(policy).unscale_action_values(columns["actions"]),
            jnp.where(valid, columns["rewards"], 0),
            self.gamma * columns["discounts"],
            features(columns["new_obs"]),
            valid,
            jax.random.normal(key, (len(valid), 2, *policy.log_scale.shape)),
        )
        shape = self.num_updates, self.batch_size
        return jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), rows)

    def _fit(self, state: SACState, rows: _Rows) -> tuple[SACState, Metrics]:
        def update(state: SACState, rows: _Rows) -> tuple[SACState, Metrics]:
            learned = _Learned(state.policy.params, state._critics, state._log_temperature)
            gradients, metrics = jax.grad(self._loss, has_aux=True)(learned, state, rows)
            updates, optimizer = optax.adam(self.learning_rate).update(gradients, state._optimizer)
            actor, critics, log_temperature = optax.apply_updates(learned, updates)
            slow = optax.incremental_update(critics, state._slow_critics, self.target_rate)
            return state.replace(
                policy=state.policy.replace(params=actor),
                _critics=critics,
                _slow_critics=slow,
                _log_temperature=log_temperature,
                _optimizer=optimizer,
            ), metrics

        state, metrics = jax.lax.scan(update, state, rows)
        return state, jax.tree.map(jnp.mean, metrics)

    def _loss(self, learned: _Learned, state: SACState, rows: _Rows) -> tuple[jax.Array, Metrics]:
        """The three losses, as one sum: each takes what it does not train from `state`."""
        policy, temperature = state.policy, jnp.exp(state._log_temperature)

        def row_terms(row: _Rows) -> Metrics:
            later, later_logp = _act(policy, row.next_features, row.noise[1])
            later_values = _q_values(policy, state._slow_critics, row.next_features, later)
            target = soft_target(row.reward, row.discount, later_values, later_logp, temperature)
            values = _q_values(policy, learned.critics, row.features, row.action)

            action, logp = _act(policy.replace(params=learned.actor), row.features, row.noise[0])
            worth = jnp.minimum(*_q_values(policy, state._critics, row.features, action))
            return {
                "policy_loss": temperature * logp - worth,
                "value_loss": jnp.mean((jnp.stack(values) - target) ** 2) / 2,
                "entropy": -logp,
            }

        terms = {name: masked_mean(x, rows.valid) for name, x in jax.vmap(row_terms)(rows).items()}
        surplus = terms["entropy"] - self.target_entropy * policy.log_scale.size
        cooling = learned.log_temperature * jax.lax.stop_gradient(surplus)
        terms["entropy"] += squashing.space(policy).log_jacobian()
        return terms["policy_loss"] + terms["value_loss"] + cooling, terms


def _random_like(policy: MLPPolicy, key: jax.Array) -> MLPPolicy:
    """For the warm-up. Noise that is fresh at each step cancels out, and swings no pendulum up."""
    network = policy.actor_network().clone(output_gain=_WARMUP_GAIN)
    return policy.replace(params=network.init(key, policy.normalizer.mean)["params"])


def _act(policy: MLPPolicy, features: jax.Array, noise: jax.Array) -> tuple[jax.Array, jax.Array]:
    """A unit action that is differentiable in the policy, and its log-density."""
    normal = policy.raw_distribution(features)
    action, log_slope = squashing.to_unit(policy, normal.loc + normal.scale * noise)
    return action, jnp.sum(1 - noise**2) / 2 - normal.entropy() - log_slope


def _q_values(policy: MLPPolicy, critics: Any, features: jax.Array, action: jax.Array) -> Any:
    inputs = jnp.concatenate([features, action.ravel()])
    outputs: Any = [critic_network(policy).apply(critic, inputs) for critic in critics]
    return [output[0] for output in outputs]
