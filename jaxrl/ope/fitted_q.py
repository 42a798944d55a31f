"""Fitted Q evaluation (Le et al., 2019): the policy's action values, by temporal differences."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from jaxrl._core import quick_keys, trees
from jaxrl._core.types import Action, Observation, Params
from jaxrl.ope import target
from jaxrl.ope.faults import Faults
from jaxrl.ope.features import draw, running_totals
from jaxrl.ope.models import Metrics
from jaxrl.ope.networks import ROUNDS, Network, NeuralModel, initialize, sample
from jaxrl.ope.target import TargetPolicy
from jaxrl.ope.trajectories import Trajectories, geometric_sum
from jaxrl.ope.transitions import Inputs, Transitions

_SETTLED = 0.05
_STARTS = 256  # on which the estimate is followed during training
_STALE = "would be valued by a FittedQ that was trained for another policy or gamma. Train it again"
_TOO_LONG = "is valued beyond the horizon that the FittedQ was trained for. Train it again"


class FittedQ(NeuralModel, kw_only=True):
    """A Q model that an estimator's `train` fits to its policy.

    Attributes:
      num_folds: episodes are dealt into this many parts, and each is valued by a network that has
        seen only the others. With 1, a single network sees them all.
    """

    batch_size: int = struct.field(pytree_node=False, default=128)
    learning_rate: float = 2e-3
    num_folds: int = struct.field(pytree_node=False, default=2)

    most_updates: ClassVar[int] = 2400

    @property
    def has_settled(self) -> jax.Array:
        """The metric `converged` of its training."""
        return self.trained_params().has_settled

    def pace(self, progress: jax.Array) -> jax.Array:
        """Full while values travel back from the rewards, and then falling, to still the noise."""
        return 0.002 ** jnp.clip((progress - 0.4) / 0.25, 0, 1)

    def q(self, observation: Observation, action: Action, steps_left: jax.Array) -> jax.Array:
        """The mean of the folds' networks."""
        return self.q_by_fold(observation, action, steps_left).mean()

    def q_by_fold(
        self, observation: Observation, action: Action, steps_left: jax.Array
    ) -> jax.Array:
        """[num_folds]: episode number `i` was kept from the network `i % num_folds`."""
        critic, params, *_ = self.trained_params()
        folds = (jax.tree.map(lambda x, i=i: x[i], params) for i in range(self.num_folds))
        return jnp.stack([critic.q(x, observation, action, steps_left) for x in folds])

    def faults(self, logs: Trajectories, policy: TargetPolicy, gamma: float) -> Faults:
        """The rows that it was not trained to value."""
        (critic, _, checksum, _), step = self.trained_params(), logs.episodes.step
        last = jnp.minimum(step.max(), critic.horizon)
        is_late = (logs.episodes.horizon > critic.horizon) & (step == last)
        is_stale = jnp.any(checksum != _checksum(policy, gamma))
        return {_STALE: is_stale & (step == 0), _TOO_LONG: is_late}

    def fit(
        self, logs: Transitions, policy: TargetPolicy, gamma: float, key: jax.Array
    ) -> tuple[Params, Metrics]:
        return _fit(self, logs, policy, gamma, quick_keys.of(key))

    def check(self, logs: Transitions | None) -> None:
        super().check(logs)
        if logs and (count := int(np.sum(np.asarray(logs.episodes.step) == 0))) < self.num_folds:
            raise ValueError(
                f"{self.num_folds} folds need as many episodes, and the logs have {count}. "
                "Use FittedQ(num_folds=1)."
            )


class _Critic(struct.PyTreeNode):
    """Q as a network's departure from what a steady reward would come to.

    That reward is learned too, as the level of Q is otherwise its slowest part to settle.
    """

    inputs: Inputs
    horizon: jax.Array
    persistence: jax.Array  # gamma times the share of steps after which an episode goes on
    mean_reward: jax.Array
    unit: jax.Array  # the size of the rewards' variation
    network: Network = struct.field(pytree_node=False)

    def encode(self, observation: Observation, action: Action, steps_left: jax.Array) -> jax.Array:
        left, whole = (geometric_sum(self.persistence, x) for x in (steps_left, self.horizon))
        time = jnp.stack([left / whole, steps_left / self.horizon])
        return jnp.concatenate([self.inputs.encode(observation, action), 2 * time - 1])

    def q(
        self, params: Params, observation: Observation, action: Action, steps_left: jax.Array
    ) -> jax.Array:
        (weights, level), x = params, self.encode(observation, action, steps_left)
        output = jnp.asarray(self.network.apply(weights, x))[0]
        span = geometric_sum(self.persistence, steps_left)
        return span * self.mean_reward + self.unit * (span * level + jnp.sqrt(span) * output)


class _Trained(NamedTuple):
    critic: _Critic
    params: Params  # [folds, ...]
    checksum: jax.Array  # of what they are the values of
    has_settled: jax.Array


def _fit(
    model: FittedQ, logs: Transitions, policy: TargetPolicy, gamma: float, key: jax.Array
) -> tuple[_Trained, Metrics]:
    episodes, rewards, stop_rate = logs.episodes, logs.rewards, logs.stop_rate
    mean, deviation = rewards.mean(where=logs.typical), rewards.std(where=logs.typical)
    persistence, unit = gamma * (1 - stop_rate), deviation + jnp.where(stop_rate > 0, abs(mean), 0)
    network = Network(model.hidden_sizes, 1, layer_norm=True)
    critic = _Critic(
        Inputs.of(logs, policy.policy), episodes.horizon, persistence, mean, unit, network
    )
    # No policy can do better or worse than these at every step, so neither can a target.
    reward_range = jnp.stack([rewards.min(), rewards.max()])

    def value(
        params: Params, obs: Observation, left: jax.Array, key: jax.Array, samples: int
    ) -> jax.Array:
        actions = policy.distribution(obs)
        return target.expectation(actions, lambda a: critic.q(params, obs, a, left), key, samples)

    def td_error(params: Params, row: Transitions, key: jax.Array) -> jax.Array:
        # A transition holds whenever it happens, so it teaches the values at every horizon.
        # Half of the time it teaches its own, which is the one that such a state will be asked.
        time_key, action_key = jax.random.split(key)
        left = jax.random.randint(time_key, (), -episodes.horizon, episodes.horizon)
        left = jnp.where(left < 0, jnp.maximum(episodes.horizon - 1 - row.episodes.step, 0), left)
        left = jnp.where(row.stops | row.continues, left, 0)
        new_obs = jax.tree.map(lambda a, b: jnp.where(row.continues, a, b), row.new_obs, row.obs)
        following = value(jax.lax.stop_gradient(params), new_obs, left, action_key, 1)
        limits = jnp.append(
            reward_range * geometric_sum(gamma, left), reward_range * (stop_rate > 0)
        )
        following = jnp.clip(following, limits.min(), limits.max())
        td_target = row.rewards + gamma * jnp.where(row.continues & (left > 0), following, 0)
        return critic.q(params, row.obs, row.actions, left + 1) - td_target

    def td_errors(params: Params, rows: jax.Array, key: jax.Array) -> jax.Array:
        keys = jax.random.split(key, len(rows))
        return jax.vmap(td_error, (None, 0, 0))(params, logs.take(rows), keys)

    def loss(errors: jax.Array) -> jax.Array:
        return jnp.mean((errors / jnp.where(critic.unit > 0, critic.unit, 1)) ** 2)

    start_key, noise_key, key = jax.random.split(key, 3)
    starts = logs.take(draw(start_key, running_totals(episodes.step == 0), _STARTS))

    def estimate(params: Params) -> jax.Array:
        of_start = jax.vmap(lambda obs, key: value(params, obs, episodes.horizon, key, 1))
        return of_start(starts.obs, jax.random.split(noise_key, _STARTS)).mean()

    def one_fold(fold: jax.Array) -> tuple[Params, jax.Array, jax.Array]:
        fold_key, first = jax.random.fold_in(key, fold), logs.take(0)
        init_key, descent_key, sample_key, loss_key = jax.random.split(fold_key, 4)
        is_held = episodes.number % model.num_folds == fold
        seen = ~is_held | (model.num_folds == 1)
        x = critic.encode(first.obs, first.actions, critic.horizon)
        params = initialize(network, init_key, x), jnp.zeros(())
        # Momentum delays each backup, and makes the values overshoot.
        adam = optax.flatten(optax.scale_by_adam(b1=0.5, b2=0.99))
        history = model.descend(lambda *x: loss(td_errors(*x)), params, adam, seen, descent_key)
        params = jax.tree.map(lambda x: x[-ROUNDS // 4 :].mean(axis=0), history)
        rows = jnp.stack([sample(sample_key, x, seen) for x in (is_held, seen)])
        errors = td_errors(params, rows.ravel(), loss_key).reshape(rows.shape)
        return params, jax.lax.map(estimate, history), errors

    params, values, errors = jax.lax.map(one_fold, jnp.arange(model.num_folds))
    held_out, fitted = errors[:, 0], errors[:, 1]
    *_, before, last = values.mean(axis=0).reshape(4, -1).mean(axis=1)
    # Training starts near the logs' value, so both signs of it are judged by how far it has come.
    v_behavior, deviation = episodes.moments_of_sums(rewards * gamma**episodes.step)
    reach = jnp.abs(last - v_behavior) + deviation / 4 + 0.01 * jnp.abs(last)
    drift = jnp.where(last == before, 0, jnp.abs(last - before) / reach)
    # A falling pace stills any estimate. One that stopped short leaves its errors a mean.
    bias = jnp.maximum(jnp.abs(fitted.mean()) - 3 * fitted.std() / fitted.size**0.5, 0)
    residual = jnp.where(bias == 0, 0, bias * geometric_sum(persistence, critic.horizon) / reach)
    converged = jnp.maximum(drift, residual) <= _SETTLED
    metrics = {"loss": loss(held_out), "values": values, "drift": drift, "residual": residual}
    trained = _Trained(critic, params, _checksum(policy, gamma), converged)
    return trained, metrics | {"converged": converged}


def _checksum(policy: TargetPolicy, gamma: float) -> jax.Array:
    """Of all that decides the true action values, but for the environment."""
    return trees.checksum((policy, gamma, policy.deterministic))
