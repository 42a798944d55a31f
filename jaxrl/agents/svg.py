"""Stochastic value gradients, SVG(0) (Heess et al., 2015), for when simulating is cheap."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from flax import linen, struct
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxrl import networks
from jaxrl._core import quick_keys, sharding, trees
from jaxrl._core.types import Action, EnvLike, Params, PyTree, Tree
from jaxrl.agents import (
    experience,
    exploration,
    footprint,
    fusing,
    hyperparameters,
    placement,
    recipe,
    soap,
    squashing,
    svg_state,
)
from jaxrl.agents.base import Agent, Metrics, checked, trained_in
from jaxrl.agents.critic import Critic
from jaxrl.agents.hyperparameters import Range
from jaxrl.agents.losses import masked_mean
from jaxrl.agents.replay import Replay
from jaxrl.agents.svg_state import SVGState
from jaxrl.batch import SampleBatch, rollouts
from jaxrl.batch.rollouts import Carry
from jaxrl.control import Environment, foreign, wrapper_specs
from jaxrl.policies import NetworkPolicy, Normalizer

_FIRST_TEMPERATURE = 0.02  # in standard deviations of the values
# Actions saturate once a robot has fallen. Making up for that entropy would topple the others.
# So the temperature has a ceiling, which is higher only where one action decides much of a value.
_LEAST_TEMPERATURE, _CEILING, _LONG_HORIZON = 1e-5, 0.03, 48  # the last, in steps
_TEMPERATURE_RATE = 3e-3  # of its log, for each update and each nat off the target
_WARM_RARITY = 4.0  # of long-lasting noise, after the warm-up


class SVG(Agent[Environment, SVGState]):
    """Stochastic value gradients, for continuous actions. It is the default of `jaxrl.train`.

    An iteration adds `num_envs * num_steps` transitions to the replay buffer. It then fits a critic
    to replayed ones, with targets from the networks as they stood, and moves the actor up that
    critic's gradient, in `num_updates` steps each.
    Nothing depends on the units of rewards or observations.

    Attributes:
      learning_rate: SOAP's.
      gamma: the discount.
      target_entropy: in nats for each coordinate of an action that is scaled to [-1, 1].
      early_entropy: is added to that when a run anneals, in proportion to the learning rate.
      batch_size: the rows of each of the critic's steps. The actor's take half of them.
      buffer_size: the transitions that are kept.
      warmup_steps: the transitions before the first update.
      hidden_sizes: of the default actor, a `networks.MLP`.
      critic_sizes: of the default critic, a `networks.NormalizedMLP`.
      mesh: shards the environments, the buffer and each minibatch over its devices.
      actor: a Linen module from an observation to features.
      critic: one from an observation and an action, scaled to [-1, 1], to features.
      actor_keys: the keys of the observation that the actor sees. The critic sees all.
    """

    learning_rate: float = 4e-3
    gamma: float = 0.98
    target_entropy: float = -1.5
    early_entropy: float = 1.5
    num_envs: int = struct.field(pytree_node=False, default=128)
    num_steps: int = struct.field(pytree_node=False, default=32)
    num_updates: int = struct.field(pytree_node=False, default=32)
    batch_size: int = struct.field(pytree_node=False, default=256)
    buffer_size: int = struct.field(pytree_node=False, default=200_000)
    warmup_steps: int = struct.field(pytree_node=False, default=32_768)
    hidden_sizes: tuple[int, ...] = struct.field(pytree_node=False, default=(64, 64))
    critic_sizes: tuple[int, ...] = struct.field(pytree_node=False, default=(128, 128))
    mesh: Mesh | None = struct.field(pytree_node=False, default=None, kw_only=True)
    actor: linen.Module | None = struct.field(pytree_node=False, default=None, kw_only=True)
    critic: linen.Module | None = struct.field(pytree_node=False, default=None, kw_only=True)
    actor_keys: tuple[str, ...] | None = struct.field(pytree_node=False, default=None, kw_only=True)

    hyperparameter_ranges: ClassVar[Mapping[str, Range]] = hyperparameters.FLOATS

    @checked(at_run_time=True)
    @foreign.jit()
    def init(self, env: Environment, key: jax.Array) -> SVGState:
        footprint.check(self, env)
        policy_key, critic_key, start_key = jax.random.split(quick_keys.of(key), 3)
        carry = Carry.start(env, start_key, self.num_envs, mesh=self.mesh)
        observation = jax.tree.map(lambda x: x[0], carry.observation)
        actor = self.actor or networks.MLP(self.hidden_sizes, "relu")
        specs = observation, env.action_spec()
        policy = NetworkPolicy.of(
            actor, *specs, policy_key, actor_keys=self.actor_keys, adaptive_scale=True
        )
        if any(policy.choices):
            raise ValueError("SVG needs continuous actions. PPO takes discrete ones.")
        policy = policy.replace(
            normalizer=policy.normalizer.unitless(), wrappers=wrapper_specs.of(env)
        )
        module = self.critic or networks.NormalizedMLP(self.critic_sizes, "relu")
        critic = Critic.of(module, policy, observation)
        critic_params = critic.init(critic_key, policy.log_scale)
        critic_normalizer = critic.new_normalizer(policy)

        memory = exploration.correlated(policy, 1.0).initial_memory
        carry = carry.replace(memory=trees.repeat(memory, self.num_envs))
        _, batch = jax.eval_shape(self._explore, env, policy, carry, 1.0, start_key)
        state = SVGState(
            policy=policy,
            replay=Replay.create(batch, self.buffer_size),
            critic=critic,
            critic_params=svg_state.with_zero_values(critic_params),
            value_normalizer=Normalizer.create(()).unitless(),
            log_temperature=trees.as_arrays(jnp.log(_FIRST_TEMPERATURE)),
            actor_opt_state=soap.init(policy.params),
            critic_opt_state=soap.init(critic_params),
            carry=carry,
            returns=jnp.zeros(self.num_envs),
            key=jax.random.key_data(jax.random.fold_in(start_key, 1)),
            critic_normalizer=critic_normalizer and critic_normalizer.unitless(),
        )
        return placement.shard_state(state, self.mesh)

    @checked()
    @foreign.jit()
    def step(self, env: Environment, state: SVGState) -> tuple[SVGState, Metrics]:
        """One iteration. The metrics add `temperature`; the losses are 0 during the warm-up."""
        state = trained_in(env, state)
        key, explore_key, rows_key, noise_key = jax.random.split(quick_keys.wrap(state.key), 4)
        rarity = jnp.where(state.replay.count < self.warmup_steps, 1.0, _WARM_RARITY)
        carry, batch = self._explore(env, state.policy, state.carry, rarity, explore_key)
        returns, metrics = experience.episode_metrics(state.returns, batch)
        valid = experience.usable_rows(batch)
        replay = state.replay.add(batch, valid)
        state = state.replace(**experience.NO_ENVS, replay=None)
        state = experience.normalize_by(state, batch["obs"], valid)

        drawn = replay.sample(rows_key, self.num_updates * self.batch_size)
        idle = dict.fromkeys(["policy_loss", "value_loss", "entropy"], jnp.zeros(()))
        is_warm = replay.count >= self.warmup_steps
        state, losses = jax.lax.cond(
            is_warm, self._learn, lambda x, *_: (x, idle), state, *drawn, noise_key
        )
        metrics |= experience.nan_unless_finite(state, losses)
        metrics["temperature"] = jnp.exp(state.log_temperature)
        key = jax.random.key_data(key)
        state = state.replace(replay=replay, carry=carry, returns=returns, key=key)
        return placement.shard_state(state, self.mesh), sharding.replicate(metrics, self.mesh)

    def recipe(self, env: EnvLike, given: Mapping[str, object]) -> dict[str, object]:
        return recipe.for_svg(env, given)

    def scale_learning_rate(self, factor: ArrayLike) -> Self:
        entropy = self.target_entropy + factor * self.early_entropy
        return super().scale_learning_rate(factor).replace(target_entropy=entropy)

    def validate(self) -> None:
        hyperparameters.check_sizes(self, "num_envs", "num_steps")
        hyperparameters.check_widths("critic_sizes", self.critic_sizes)
        hyperparameters.check_replay(self)

    def memory_needs(self, sizes: footprint.Sizes) -> dict[str, int]:
        rows = self.num_updates * self.batch_size
        drawn = f"num_updates ({self.num_updates:,}) by batch_size ({self.batch_size:,})"
        kept = f"buffer_size ({self.buffer_size:,}), with num_envs ({self.num_envs:,})"
        return {
            **footprint.of_rollout(sizes, self.num_envs, self.num_steps),
            **footprint.of_networks(sizes, self.hidden_sizes, 1, rows, drawn),
            **footprint.of_networks(sizes, self.critic_sizes, 1, rows, drawn, "critic_sizes"),
            kept: self.buffer_size * sizes.transition,
            f"the rows of {drawn}": rows * sizes.transition,
        }

    def _explore(
        self,
        env: Environment,
        policy: NetworkPolicy,
        carry: Carry,
        rarity: ArrayLike,
        key: jax.Array,
    ) -> tuple[Carry, SampleBatch]:
        actor = exploration.correlated(fusing.of_policy(policy, self.mesh), rarity)
        return rollouts.run(env, actor, carry, key, self.num_steps, self.mesh)

    def _learn(
        self, state: SVGState, columns: SampleBatch, valid: jax.Array, key: jax.Array
    ) -> tuple[SVGState, Metrics]:
        inputs = jax.vmap(functools.partial(experience.inputs, state))
        noise = jax.random.normal(key, (2, len(valid), squashing.action_size(state.policy)))
        value = jax.vmap(fusing.of_state(state, self.mesh).sampled_value)
        next_values = value(inputs(columns["new_obs"]), noise[0])
        targets = columns["rewards"] + self.gamma * columns["discounts"] * next_values
        seen = inputs(columns["obs"])
        actions = squashing.from_environment(state.policy, columns["actions"])

        state, value_loss = self._fit_critic(state, seen, actions, targets, valid)
        state, terms = self._fit_actor(state, seen, noise[1], valid)
        horizon = 1 / (1 - self.gamma * masked_mean(columns["discounts"], valid))
        state = self._fit_temperature(state, terms["entropy"], horizon)
        terms["entropy"] += squashing.log_jacobian(state.policy)
        return state, terms | {"value_loss": value_loss}

    def _fit_critic(
        self, state: SVGState, inputs: PyTree, actions: Action, targets: jax.Array, valid: jax.Array
    ) -> tuple[SVGState, jax.Array]:
        def loss(params: Params, minibatch: PyTree) -> tuple[jax.Array, jax.Array]:
            inputs, actions, targets, valid = minibatch
            changed = fusing.of_state(state.replace(critic_params=params), self.mesh)
            values = jax.vmap(changed.predict)(inputs, actions)
            error = masked_mean((values - targets) ** 2, valid)
            return error, error / 2

        state = svg_state.rescale_values(state, targets, valid)
        targets = jnp.where(valid, state.value_normalizer.normalize(targets), 0)
        minibatches = self._deal((inputs, actions, targets, valid), self.batch_size)
        params, opt_state, error = soap.descend(
            loss, state.critic_params, state.critic_opt_state, minibatches, self.learning_rate
        )
        return state.replace(critic_params=params, critic_opt_state=opt_state), error

    def _fit_actor(
        self, state: SVGState, inputs: PyTree, noise: jax.Array, valid: jax.Array
    ) -> tuple[SVGState, Metrics]:
        def loss(params: Params, minibatch: PyTree) -> tuple[jax.Array, Metrics]:
            *rows, valid = minibatch
            changed = state.replace(policy=policy.replace(params=params))
            each = jax.vmap(fusing.of_state(changed, self.mesh).policy_terms)(*rows)
            terms = {name: masked_mean(x, valid) for name, x in each.items()}
            return terms["policy_loss"], terms

        policy = state.policy
        minibatches = self._deal((inputs, noise, valid), -(-self.batch_size // 2))
        params, opt_state, terms = soap.descend(
            loss, policy.params, state.actor_opt_state, minibatches, self.learning_rate
        )
        return state.replace(policy=policy.replace(params=params), actor_opt_state=opt_state), terms

    def _fit_temperature(self, state: SVGState, entropy: jax.Array, horizon: jax.Array) -> SVGState:
        excess = entropy / squashing.action_size(state.policy) - self.target_entropy
        change = min(_TEMPERATURE_RATE * self.num_updates, 0.5) * jnp.clip(excess, -1, 1)
        most = math.log(_CEILING) + 2 * jnp.log(jnp.maximum(_LONG_HORIZON / horizon, 1))
        moved = jnp.clip(state.log_temperature - change, math.log(_LEAST_TEMPERATURE), most)
        return state.replace(log_temperature=moved.astype(state.log_temperature.dtype))

    def _deal(self, rows: Tree, size: int) -> Tree:
        """The first of `rows`, as minibatches [num_updates, size]."""
        shape = self.num_updates, size
        dealt = jax.tree.map(lambda x: x[: math.prod(shape)].reshape(shape + x.shape[1:]), rows)
        return sharding.shard(dealt, self.mesh, axis=1)
