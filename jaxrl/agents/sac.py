"""Soft actor-critic (Haarnoja et al., 2018), with twin critics and a learned temperature."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import linen, struct
from jax.sharding import Mesh

from jaxrl import networks
from jaxrl._core import quick_keys, sharding, trees
from jaxrl._core.types import Action, Observation, Params, PyTree, Spec
from jaxrl.agents import experience, footprint, fusing, hyperparameters, placement, squashing
from jaxrl.agents.base import Agent, Metrics, Presets, checked, trained_in
from jaxrl.agents.critic import Critic, default_module
from jaxrl.agents.hyperparameters import Range
from jaxrl.agents.losses import masked_mean, soft_target
from jaxrl.agents.replay import Replay
from jaxrl.batch import SampleBatch
from jaxrl.batch.rollouts import Carry, unroll
from jaxrl.control import Environment, foreign, wrapper_specs
from jaxrl.policies import NetworkPolicy, Normalizer

_WARMUP_GAIN = 3.0  # makes a random network's outputs about 1


class _Params(NamedTuple):
    actor: Params
    critics: tuple[Params, Params]
    log_temperature: jax.Array


class SACState(struct.PyTreeNode):
    """Everything that a run of SAC needs in order to continue.

    Attributes:
      policy: the run's result.
      replay: the replay buffer.
      critic: the twin critics' network, and what they see.
      critic_params: the twin critics' weights.
      target_critic_params: those of their target networks.
      log_temperature: the log of the entropy bonus's weight.
      opt_state: the optimiser's.
      carry: the environments.
      returns: [num_envs], so far, of the episodes under way.
      key: for the next iteration.
      critic_normalizer: of the observations, if the critics see more of them than the policy.
    """

    policy: NetworkPolicy
    replay: Replay
    critic: Critic = struct.field(pytree_node=False)
    critic_params: tuple[Params, Params]
    target_critic_params: tuple[Params, Params]
    log_temperature: jax.Array
    opt_state: optax.OptState
    carry: Carry
    returns: jax.Array
    key: jax.Array
    critic_normalizer: Normalizer | None = None

    def value(self, observation: Observation) -> jax.Array:
        """The critics' estimate for the policy's mode, with the entropy bonus of later steps."""
        inputs = experience.inputs(self, observation)
        action, _ = squashing.reparameterize(
            self.policy, inputs[0], jnp.zeros(squashing.action_size(self.policy))
        )
        return jnp.minimum(*_q_values(self.critic, self.critic_params, inputs, action))


class _Minibatch(NamedTuple):
    inputs: PyTree
    action: Action  # in [-1, 1]
    reward: jax.Array
    discount: jax.Array
    next_inputs: PyTree
    valid: jax.Array
    noise: jax.Array  # [2, numbers], for the actions that the policy would take now and next


class SAC(Agent[Environment, SACState]):
    """Soft actor-critic, for continuous actions.

    An iteration adds `num_envs * num_steps` transitions to the replay buffer and, once that holds
    `warmup_steps`, takes `num_updates` gradient steps on `batch_size` rows each. Until then, each
    iteration acts with a new random network. A `mesh` shards the environments, the buffer and each
    minibatch over its devices.

    Attributes:
      learning_rate: Adam's.
      gamma: the discount.
      target_rate: the share by which the target networks follow the critics at each update.
      target_entropy: in nats for each coordinate of an action that is scaled to [-1, 1].
      initial_temperature: the first weight of the entropy bonus.
      buffer_size: the transitions that are kept.
      hidden_sizes: of the default actor and critics, which are each a `networks.MLP`.
      actor: a Linen module from an observation to features.
      critic: one from an observation and an action, scaled to [-1, 1], to features.
      actor_keys: the keys of the observation that the actor sees. The critics see all.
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
    mesh: Mesh | None = struct.field(pytree_node=False, default=None, kw_only=True)
    actor: linen.Module | None = struct.field(pytree_node=False, default=None, kw_only=True)
    critic: linen.Module | None = struct.field(pytree_node=False, default=None, kw_only=True)
    actor_keys: tuple[str, ...] | None = struct.field(pytree_node=False, default=None, kw_only=True)

    presets: ClassVar[Presets] = {"*": {"steps": 500_000}}
    hyperparameter_ranges: ClassVar[Mapping[str, Range]] = hyperparameters.FLOATS

    @checked(at_run_time=True)
    @foreign.jit()
    def init(self, env: Environment, key: jax.Array) -> SACState:
        footprint.check(self, env)
        policy_key, start_key, key, *critic_keys = jax.random.split(key, 5)
        carry = Carry.start(env, start_key, self.num_envs, mesh=self.mesh)
        observation, spec = jax.tree.map(lambda x: x[0], carry.observation), env.action_spec()
        policy = self.init_policy(observation, spec, policy_key)
        policy = policy.replace(wrappers=wrapper_specs.of(env))
        _, batch = jax.eval_shape(lambda: unroll(env, policy, carry, key, self.num_steps))
        state = self.init_learner(policy, critic_keys, batch)
        state = state.replace(carry=carry, returns=jnp.zeros(self.num_envs), key=key)
        return placement.shard_state(state, self.mesh)

    @checked()
    @foreign.jit()
    def step(self, env: Environment, state: SACState) -> tuple[SACState, Metrics]:
        """One iteration. The metrics add `temperature`; the losses are 0 during the warm-up."""
        state = trained_in(env, state)
        key, own_key = jax.random.split(state.key)
        actor_key, collect_key, fit_key = jax.random.split(quick_keys.of(own_key), 3)
        actor = self.behavior_policy(state, actor_key)
        carry, batch = unroll(env, actor, state.carry, collect_key, self.num_steps, mesh=self.mesh)
        returns, metrics = experience.episode_metrics(state.returns, batch)
        state, valid = state.replace(**experience.NO_ENVS), experience.usable_rows(batch)
        state, losses = self.learn(state, batch, valid, *jax.random.split(fit_key))
        state = state.replace(carry=carry, returns=returns, key=key)
        metrics = sharding.replicate(metrics | losses, self.mesh)
        return placement.shard_state(state, self.mesh), metrics

    def validate(self) -> None:
        hyperparameters.check_sizes(self, "num_envs", "num_steps")
        hyperparameters.check_replay(self)

    def memory_needs(self, sizes: footprint.Sizes) -> dict[str, int]:
        batch = f"batch_size ({self.batch_size:,})"
        drawn = f"the rows of num_updates ({self.num_updates:,}) by {batch}"
        return {
            **footprint.of_rollout(sizes, self.num_envs, self.num_steps),
            **footprint.of_networks(sizes, self.hidden_sizes, 3, self.batch_size, batch),
            f"buffer_size ({self.buffer_size:,})": self.buffer_size * sizes.transition,
            drawn: self.num_updates * self.batch_size * (2 * sizes.observation + 3 * sizes.action),
        }

    def init_policy(self, observation: Observation, spec: Spec, key: jax.Array) -> NetworkPolicy:
        actor, keys = self.actor or networks.MLP(self.hidden_sizes, "relu"), self.actor_keys
        return NetworkPolicy.of(actor, observation, spec, key, actor_keys=keys, adaptive_scale=True)

    def init_learner(
        self, policy: NetworkPolicy, keys: Sequence[jax.Array], like: SampleBatch
    ) -> SACState:
        """A state with new critics and no environments, for batches of the shape of `like`."""
        if any(policy.choices):
            raise ValueError("SAC needs continuous actions. PPO takes discrete ones.")
        if policy.has_memory:
            raise ValueError(f"SAC {hyperparameters.NO_MEMORY}")
        mlp = networks.MLP(self.hidden_sizes, "relu")
        module = self.critic or default_module(policy, self.actor, mlp)
        critic = Critic.of(module, policy, experience.one_observation(like))
        first, second = (critic.init(key, policy.log_scale) for key in keys)
        log_temperature = trees.as_arrays(jnp.log(self.initial_temperature))
        learned = _Params(policy.params, (first, second), log_temperature)
        return SACState(
            policy=policy,
            replay=Replay.create(like, self.buffer_size),
            critic=critic,
            critic_params=learned.critics,
            target_critic_params=learned.critics,
            log_temperature=log_temperature,
            opt_state=optax.adam(self.learning_rate).init(learned),
            critic_normalizer=critic.new_normalizer(policy),
            **experience.NO_ENVS,
        )

    def behavior_policy(self, state: SACState, key: jax.Array) -> NetworkPolicy:
        """The policy that gathers experience: a random network until the warm-up ends."""
        is_cold = state.replay.count < self.warmup_steps
        # Noise that is fresh at each step cancels out, and swings no pendulum up.
        return trees.select(is_cold, state.policy.reinitialize(key, _WARMUP_GAIN), state.policy)

    def learn(
        self,
        state: SACState,
        batch: SampleBatch,
        valid: jax.Array,
        rows_key: jax.Array,
        noise_key: jax.Array,
        group_size: int = 1,
    ) -> tuple[SACState, Metrics]:
        """Stores a rollout, and takes `num_updates` gradient steps. See `Replay.sample`."""
        state = experience.normalize_by(state, batch["obs"], valid)
        replay = state.replay.add(batch, valid)
        # Every update's rows at once: one large gather beats many small.
        drawn = replay.sample(rows_key, self.num_updates * self.batch_size, group_size)
        rows = self._prepare(state, *drawn, noise_key)

        idle = dict.fromkeys(["policy_loss", "value_loss", "entropy"], jnp.zeros(()))
        is_warm, bare = replay.count >= self.warmup_steps, state.replace(replay=None)
        state, losses = jax.lax.cond(is_warm, self._fit, lambda x, _: (x, idle), bare, rows)
        losses = experience.nan_unless_finite(state, losses)
        temperature = jnp.exp(state.log_temperature)
        return state.replace(replay=replay), losses | {"temperature": temperature}

    def _prepare(
        self, state: SACState, columns: SampleBatch, valid: jax.Array, key: jax.Array
    ) -> _Minibatch:
        """Replayed rows, with the axes [num_updates, batch_size]."""
        inputs = jax.vmap(functools.partial(experience.inputs, state))
        rows = _Minibatch(
            inputs(columns["obs"]),
            squashing.from_environment(state.policy, columns["actions"]),
            jnp.where(valid, columns["rewards"], 0),
            self.gamma * columns["discounts"],
            inputs(columns["new_obs"]),
            valid,
            jax.random.normal(key, (len(valid), 2, squashing.action_size(state.policy))),
        )
        shape = self.num_updates, self.batch_size
        rows = jax.tree.map(lambda x: x.reshape(*shape, *x.shape[1:]), rows)
        return sharding.shard(rows, self.mesh, axis=1)

    def _fit(self, state: SACState, rows: _Minibatch) -> tuple[SACState, Metrics]:
        def update(state: SACState, rows: _Minibatch) -> tuple[SACState, Metrics]:
            learned = _Params(state.policy.params, state.critic_params, state.log_temperature)
            gradients, metrics = jax.grad(self._loss, has_aux=True)(learned, state, rows)
            updates, opt_state = optax.adam(self.learning_rate).update(gradients, state.opt_state)
            actor, critics, log_temperature = optax.apply_updates(learned, updates)
            targets = optax.incremental_update(
                critics, state.target_critic_params, self.target_rate
            )
            return state.replace(
                policy=state.policy.replace(params=actor),
                critic_params=critics,
                target_critic_params=targets,
                log_temperature=log_temperature,
                opt_state=opt_state,
            ), metrics

        state, metrics = jax.lax.scan(update, state, rows)
        return state, jax.tree.map(jnp.mean, metrics)

    def _loss(
        self, learned: _Params, state: SACState, rows: _Minibatch
    ) -> tuple[jax.Array, Metrics]:
        """The three losses, as one sum: each takes what it does not train from `state`."""
        state = fusing.of_state(state, self.mesh)
        policy, temperature = state.policy, jnp.exp(state.log_temperature)
        act, q_values = squashing.reparameterize, functools.partial(_q_values, state.critic)

        def row_terms(row: _Minibatch) -> Metrics:
            next_action, next_logp = act(policy, row.next_inputs[0], row.noise[1])
            next_values = q_values(state.target_critic_params, row.next_inputs, next_action)
            target = soft_target(row.reward, row.discount, next_values, next_logp, temperature)
            values = q_values(learned.critics, row.inputs, row.action)

            action, logp = act(policy.replace(params=learned.actor), row.inputs[0], row.noise[0])
            q_value = jnp.minimum(*q_values(state.critic_params, row.inputs, action))
            return {
                "policy_loss": temperature * logp - q_value,
                "value_loss": jnp.mean((jnp.stack(values) - target) ** 2) / 2,
                "entropy": -logp,
            }

        terms = {name: masked_mean(x, rows.valid) for name, x in jax.vmap(row_terms)(rows).items()}
        entropy_gap = terms["entropy"] - self.target_entropy * squashing.action_size(policy)
        temperature_loss = learned.log_temperature * jax.lax.stop_gradient(entropy_gap)
        terms["entropy"] += squashing.log_jacobian(policy)
        return terms["policy_loss"] + terms["value_loss"] + temperature_loss, terms


def _q_values(
    critic: Critic, twins: Sequence[Params], inputs: PyTree, action: Action
) -> list[jax.Array]:
    return [critic.step(x, None, experience.critic_input(*inputs), action)[1] for x in twins]
