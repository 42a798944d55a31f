"""Fitted Q evaluation (Le et al., 2019): the policy's action values, by temporal differences."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from jaxrl._core import trees
from jaxrl._core.types import Action, Observation, Params
from jaxrl.ope import target
from jaxrl.ope.episodes import Trajectories
from jaxrl.ope.faults import Faults
from jaxrl.ope.features import draw, running_totals
from jaxrl.ope.models import Metrics
from jaxrl.ope.networks import ROUNDS, Network, NeuralModel, sample
from jaxrl.ope.target import TargetPolicy
from jaxrl.ope.transitions import Inputs, Transitions

_SETTLED = 0.05
_STARTS = 1024  # on which the estimate is followed during training
_STALE = "would be valued by a FittedQ that was trained for another policy or gamma. Train it again"
_TOO_LONG = "lies beyond the longest episode that the FittedQ was trained on. Train it again"


class FittedQ(NeuralModel, kw_only=True):
    """A Q model that an estimator's `train` fits to its policy.

    Attributes:
      num_folds: episodes are dealt into this many parts, and each is valued by a network that has
        seen only the others. With 1, a single network sees them all.
    """

    num_updates: int = struct.field(pytree_node=False, default=5000)
    learning_rate: float = 1e-3
    num_folds: int = struct.field(pytree_node=False, default=2)

    def q(self, observation: Observation, action: Action, steps_left: jax.Array) -> jax.Array:
        """The mean of the folds' networks."""
        return self.q_by_fold(observation, action, steps_left).mean()

    def q_by_fold(
        self, observation: Observation, action: Action, steps_left: jax.Array
    ) -> jax.Array:
        """[num_folds]: episode number `i` was kept from the network `i % num_folds`."""
        critic, params, _ = self.trained_params()
        folds = (jax.tree.map(lambda x, i=i: x[i], params) for i in range(self.num_folds))
        return jnp.stack([critic.q(x, observation, action, steps_left) for x in folds])

    def faults(self, logs: Trajectories, policy: TargetPolicy, gamma: float) -> Faults:
        """The rows that it was not trained to value."""
        (critic, _, checksum), step = self.trained_params(), logs.episodes.step
        is_stale = jnp.any(checksum != _checksum(policy, gamma))
        return {_STALE: is_stale & (step == 0), _TOO_LONG: step >= critic.horizon}

    def fit(
        self, logs: Transitions, policy: TargetPolicy, gamma: float, key: jax.Array
    ) -> tuple[Params, Metrics]:
        return _fit(self, logs, policy, gamma, key)

    def check(self, logs: Transitions | None) -> None:
        super().check(logs)
        if logs and (count := int(np.sum(np.asarray(logs.episodes.step) == 0))) < self.num_folds:
            raise ValueError(
                f"{self.num_folds} folds need as many episodes, and the logs have {count}. "
                "Use FittedQ(num_folds=1)."
            )


class _Critic(struct.PyTreeNode):
    """Q as a network's departure from what the mean reward would come to."""

    inputs: Inputs
    horizon: jax.Array
    persistence: jax.Array  # gamma times the share of steps after which an episode goes on
    mean_reward: jax.Array
    unit: jax.Array  # the size of the rewards' variation
    network: Network = struct.field(pytree_node=False)

    def encode(self, observation: Observation, action: Action, steps_left: jax.Array) -> jax.Array:
        left, whole = (_geometric(self.persistence, x) for x in (steps_left, self.horizon))
        time = jnp.stack([left / whole, steps_left / self.horizon])
        return jnp.concatenate([self.inputs.encode(observation, action), 2 * time - 1])

    def q(
        self, params: Params, observation: Observation, action: Action, steps_left: jax.Array
    ) -> jax.Array:
        output = jnp.asarray(
            self.network.apply(params, self.encode(observation, action, steps_left))
        )
        span = _geometric(self.persistence, steps_left)
        return span * self.mean_reward + jnp.sqrt(span) * self.unit * output[0]


def _fit(
    model: FittedQ, logs: Transitions, policy: TargetPolicy, gamma: float, key: jax.Array
) -> tuple[tuple[_Critic, Params, jax.Array], Metrics]:
    """The critic, its parameters [folds, ...], and a checksum of what they are the values of."""
    episodes, rewards, stop_rate = logs.episodes, logs.rewards, logs.stop_rate
    mean, deviation = rewards.mean(where=logs.typical), rewards.std(where=logs.typical)
    persistence, unit = gamma * (1 - stop_rate), deviation + jnp.where(stop_rate > 0, abs(mean), 0)
    network = Network(model.hidden_sizes, 1, layer_norm=True)
    critic = _Critic(Inputs.of(logs), episodes.horizon, persistence, mean, unit, network)
    # No policy can do better or worse than these at every step, so neither can a target.
    reward_range = jnp.stack([rewards.min(), rewards.max()])

    def value(
        params: Params, obs: Observation, left: jax.Array, key: jax.Array, samples: int
    ) -> jax.Array:
        actions = policy.distribution(obs)
        return target.expectation(actions, lambda a: critic.q(params, obs, a, left), key, samples)

    def td_error(params: Params, row: Transitions, key: jax.Array) -> jax.Array:
        # A transition holds whenever it happens, so it teaches the values at every horizon.
        time_key, action_key = jax.random.split(key)
        left = jax.random.randint(time_key, (), 0, episodes.horizon)
        left = jnp.where(row.stops | row.continues, left, 0)
        new_obs = jax.tree.map(lambda a, b: jnp.where(row.continues, a, b), row.new_obs, row.obs)
        following = value(jax.lax.stop_gradient(params), new_obs, left, action_key, 1)
        limits = jnp.append(reward_range * _geometric(gamma, left), reward_range * (stop_rate > 0))
        following = jnp.clip(following, limits.min(), limits.max())
        td_target = row.rewards + gamma * jnp.where(row.continues & (left > 0), following, 0)
        return critic.q(params, row.obs, row.actions, left + 1) - td_target

    def loss(params: Params, rows: jax.Array, key: jax.Array) -> jax.Array:
        keys = jax.random.split(key, len(rows))
        errors = jax.vmap(td_error, (None, 0, 0))(params, logs.take(rows), keys)
        return jnp.mean((errors / jnp.where(critic.unit > 0, critic.unit, 1)) ** 2)

    start_key, noise_key, key = jax.random.split(key, 3)
    starts = logs.take(draw(start_key, running_totals(episodes.step == 0), _STARTS))

    def estimate(params: Params) -> jax.Array:
        of_start = jax.vmap(lambda obs, key: value(params, obs, episodes.horizon, key, 2))
        return of_start(starts.obs, jax.random.split(noise_key, _STARTS)).mean()

    def one_fold(fold: jax.Array) -> tuple[Params, jax.Array, jax.Array]:
        fold_key, first = jax.random.fold_in(key, fold), logs.take(0)
        init_key, descent_key, sample_key, loss_key = jax.random.split(fold_key, 4)
        is_held = episodes.number % model.num_folds == fold
        params = critic.network.init(
            init_key, critic.encode(first.obs, first.actions, critic.horizon)
        )
        seen = ~is_held | (model.num_folds == 1)
        history = model.descend(loss, params, optax.adam(model.learning_rate), seen, descent_key)
        params = jax.tree.map(lambda x: x[-ROUNDS // 4 :].mean(axis=0), history)
        held_loss = loss(params, sample(sample_key, is_held, seen), loss_key)
        return params, jax.lax.map(estimate, history), held_loss

    params, values, losses = jax.lax.map(one_fold, jnp.arange(model.num_folds))
    drift = _drift(values.mean(axis=0), *episodes.moments_of_sums(rewards * gamma**episodes.step))
    metrics = {"loss": losses.mean(), "values": values, "drift": drift}
    metrics["converged"] = drift <= _SETTLED
    return (critic, params, _checksum(policy, gamma)), metrics


def _checksum(policy: TargetPolicy, gamma: float) -> jax.Array:
    """Of all that decides the true action values, but for the environment."""
    return trees.checksum((policy, gamma, policy.deterministic))


def _drift(values: jax.Array, v_behavior: jax.Array, v_behavior_std: jax.Array) -> jax.Array:
    """How far the estimate moved between the last two quarters of training, relative to its reach.

    Training starts near the logs' value, so an estimate that still creeps away from it at a steady
    pace has a drift of up to 0.3, however slow that pace is.
    """
    *_, before, last = values.reshape(4, -1).mean(axis=1)
    reach = jnp.abs(last - v_behavior) + v_behavior_std / 4 + 0.01 * jnp.abs(last)
    return jnp.where(last == before, 0, jnp.abs(last - before) / reach)


def _geometric(ratio: float | jax.Array, terms: jax.Array) -> jax.Array:
    """1 + ratio + ..., with so many terms."""
    is_one = ratio == 1
    total = (1 - ratio ** terms.astype(float)) / jnp.where(is_one, 1, 1 - ratio)
    return jnp.where(is_one, terms, total)
