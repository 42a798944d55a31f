"""An ensemble of networks that imitate the environment in which the logs were made."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax.scipy.special import logit

from jaxrl._core import quick_keys, trees
from jaxrl._core.types import Action, Observation, Params
from jaxrl.ope.features import NUM_CATEGORIES, ravel, unravel
from jaxrl.ope.models import Metrics
from jaxrl.ope.networks import GatedNetwork, Network, NeuralModel, best, initialize, sample
from jaxrl.ope.recall import plain
from jaxrl.ope.support import Support, usual
from jaxrl.ope.target import TargetPolicy
from jaxrl.ope.transitions import Inputs, Transitions

_OUTCOME_SIZES = (64, 64)
_LOWEST_LOG_SCALE = -7.0
_JITTERS = 0.005, 0.08  # strides, for the first member and the last
_MARGIN = 0.1  # of a number's logged range, by which a simulation may leave it
_EARLY_WEIGHT, _EARLY_STEPS = 15, 100
_MEDIAN_DISSENT, _MEAN_DISSENT = 0.25, 0.08  # as shares of the squared errors


class DynamicsEnsemble(NeuralModel, kw_only=True):
    """Models of the next observation, the reward and termination, each on resampled episodes.

    It knows nothing of any policy, so once trained it serves them all. But one that is trained for
    a recurrent policy also reads that one's memory, and serves no other.
    """

    hidden_sizes: tuple[int, ...] = struct.field(pytree_node=False, default=(64, 64))
    learning_rate: float = 2e-2
    num_members: int = struct.field(pytree_node=False, default=4)

    most_updates: ClassVar[int] = 2400

    def fit(
        self, logs: Transitions, policy: TargetPolicy, gamma: float, key: jax.Array
    ) -> tuple[Params, Metrics]:
        ensemble, metrics = _fit(self, logs, Inputs.of(logs, policy.policy), quick_keys.of(key))
        owner = trees.checksum(policy.policy) if policy.has_memory else None
        return ensemble.replace(owner=owner), metrics

    def check(self, logs: Transitions | None) -> None:
        super().check(logs)
        if logs is not None and np.any(logs.continues) and (cause := why_not(plain(logs.obs))):
            raise ValueError(cause)


def why_not(observations: Observation) -> str | None:
    """Why an ensemble cannot predict a column of observations, if it cannot."""
    for path, leaf in jax.tree.leaves_with_path(observations):
        span = np.ptp(np.asarray(leaf, float), 0).max() if leaf.dtype.kind in "iu" else 0
        if span >= NUM_CATEGORIES:
            return (
                f"A DynamicsEnsemble treats an integer as one of {NUM_CATEGORIES} categories, but "
                f"obs{jax.tree_util.keystr(path)} spans {span + 1:.0f}. If it is a quantity, make "
                "it a float."
            )
    return None


class Member(struct.PyTreeNode):
    """The parameters of two networks, so that neither's loss crowds out the other's."""

    transition: Params
    outcome: Params
    jitter: jax.Array  # of the observations that it learned from


class Dynamics(struct.PyTreeNode):
    """What the members share: their networks' shapes, and the units of what those predict."""

    inputs: Inputs
    stride: jax.Array  # the root mean square of each number's change in a step, or 0 for an integer
    rewards: jax.Array  # [4]: their mean, standard deviation, lowest and highest
    stop_rate: jax.Array
    is_noisy: jax.Array  # whether each number changes at random
    hidden_sizes: tuple[int, ...] = struct.field(pytree_node=False)

    def step(
        self, member: Member, observation: Observation, action: Action, key: jax.Array
    ) -> tuple[Observation, jax.Array, jax.Array]:
        """A next observation, the expected reward, and the chance that the episode stops."""
        x, seen = self.inputs.encode(observation, action), self.inputs.obs
        change, log_scale, logits = self.transition(member.transition, x)
        noise_key, choice_key = jax.random.split(key)
        variance = self.is_noisy * jnp.maximum(jnp.exp(2 * log_scale) - member.jitter**2, 0)
        change += jnp.sqrt(variance) * jax.random.normal(noise_key, change.shape)
        numbers, places = ravel(observation) + self.stride * change, np.array(seen.integers, int)
        if seen.integers:
            chosen = seen.low[places] + jax.random.categorical(choice_key, logits)
            numbers = numbers.at[places].set(chosen)
        reward, stop_logit = self.outcome(member.outcome, x)
        mean, deviation, low, high = self.rewards
        margin = _MARGIN * (seen.high - seen.low)
        observation = unravel(jnp.clip(numbers, seen.low - margin, seen.high + margin), observation)
        stop = jnp.where(self.stop_rate > 0, jax.nn.sigmoid(stop_logit), 0)
        return observation, jnp.clip(mean + deviation * reward, low, high), stop

    def disagreement(self, members: Member, observation: Observation, action: Action) -> jax.Array:
        """The variance, over the members, of what they expect of one step, in their own units."""
        x = self.inputs.encode(observation, action)

        def expected(member: Member) -> jax.Array:
            change, _, logits = self.transition(member.transition, x)
            change = jnp.where(self.stride > 0, change, 0) / len(change) ** 0.5
            reward = self.outcome(member.outcome, x)[0]
            return jnp.concatenate([change, jax.nn.softmax(logits).ravel(), reward[None]])

        return jax.vmap(expected)(members).var(axis=0).sum()

    def transition(self, params: Params, x: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The mean and log deviation of each change, and [integers, categories] of logits."""
        seen, size = self.inputs.obs, len(self.stride)
        output = jnp.asarray(self.networks()[0].apply(params, x))
        change, spread, logits = jnp.split(output, [size, 2 * size])
        log_scale = _LOWEST_LOG_SCALE + jax.nn.softplus(spread - _LOWEST_LOG_SCALE)
        is_possible = jnp.arange(NUM_CATEGORIES)[None] <= seen.categories(seen.high)[:, None]
        return change, log_scale, jnp.where(is_possible, logits.reshape(is_possible.shape), -1e9)

    def outcome(self, params: Params, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The standardised reward, and the logit of stopping."""
        output = jnp.asarray(self.networks()[1].apply(params, x))
        return output[0], output[1] + logit(jnp.clip(self.stop_rate, 1e-6, 1 - 1e-6))

    def networks(self) -> tuple[GatedNetwork, Network]:
        size = 2 * len(self.stride) + NUM_CATEGORIES * len(self.inputs.obs.integers)
        return GatedNetwork(self.hidden_sizes, size), Network(_OUTCOME_SIZES, 2)


class Ensemble(struct.PyTreeNode):
    """A trained ensemble.

    Attributes:
      usual_disagreement: what the members exceed on 1% of the logs.
      owner: the checksum of the policy whose memory it reads, if it reads one.
    """

    dynamics: Dynamics
    members: Member  # [num_members, ...]
    support: Support
    usual_disagreement: jax.Array
    owner: jax.Array | None = None


_Loss = Callable[[Dynamics, Params, Transitions, jax.Array], tuple[jax.Array, jax.Array]]
"""Of one row, and noise for its observation: what is descended, and what picks the best round."""


def _fit(
    model: DynamicsEnsemble, logs: Transitions, inputs: Inputs, key: jax.Array
) -> tuple[Ensemble, Metrics]:
    dynamics, first = _dynamics(logs, inputs, model.hidden_sizes), logs.take(0)

    # Muon fits the stiff parts of the dynamics more closely than Adam does.
    muon = optax.contrib.muon(-1.0, ns_steps=4, weight_decay=0.05)
    adam = optax.flatten(optax.scale_by_adam())

    def train(
        network: Network | GatedNetwork,
        row_loss: _Loss,
        optimizer: optax.GradientTransformation,
        usable: jax.Array,
        weights: jax.Array,
        jitter: jax.Array,
        key: jax.Array,
    ) -> tuple[Params, jax.Array]:
        def losses(params: Params, rows: jax.Array, key: jax.Array) -> jax.Array:
            noise = jitter * jax.random.normal(key, (len(rows), len(dynamics.stride)))
            each = jax.vmap(row_loss, (None, None, 0, 0))(dynamics, params, logs.take(rows), noise)
            return jnp.stack(each).mean(axis=1)

        init_key, descent_key, sample_key, noise_key = jax.random.split(key, 4)
        params = initialize(network, init_key, inputs.encode(first.obs, first.actions))
        seen = weights * usable
        history = model.descend(lambda *x: losses(*x)[0], params, optimizer, seen, descent_key)
        unseen = sample(sample_key, usable & (weights == 0), usable)
        return best(history, jax.lax.map(lambda x: losses(x, unseen, noise_key)[1], history))

    def one_member(x: tuple[jax.Array, jax.Array]) -> tuple[Member, jax.Array, jax.Array]:
        jitter, (resample_key, *keys) = x[0], jax.random.split(x[1], 3)
        # Episodes settle into a few states, so their first steps show most of the dynamics.
        early = _EARLY_WEIGHT * jnp.exp(-logs.episodes.step / _EARLY_STEPS)
        weights = logs.episodes.resample(resample_key) * (1 + early.astype(int))
        (moving, earning), every = dynamics.networks(), jnp.ones_like(logs.stops)
        move, miss = train(moving, _transition_loss, muon, logs.continues, weights, jitter, keys[0])
        outcome, error = train(earning, _outcome_loss, adam, every, weights, jitter, keys[1])
        return Member(move, outcome, jitter), miss, error

    sample_key, support_key, key = jax.random.split(key, 3)
    each = jnp.geomspace(*_JITTERS, model.num_members), jax.random.split(key, model.num_members)
    members, move_errors, errors = jax.lax.map(one_member, each)
    rows = logs.take(sample(sample_key, logs.typical, logs.typical))
    spreads = jax.vmap(dynamics.disagreement, (None, 0, 0))(members, rows.obs, rows.actions)
    dynamics = dynamics.replace(is_noisy=_find_noise(dynamics, members, rows))
    trained = Ensemble(dynamics, members, Support.of(logs, inputs, support_key), usual(spreads))
    return trained, {"observation_loss": move_errors.mean(), "reward_loss": errors.mean()}


def _dynamics(logs: Transitions, inputs: Inputs, hidden_sizes: tuple[int, ...]) -> Dynamics:
    rewards, typical = logs.rewards, logs.typical
    stride = logs.strides().at[np.array(inputs.obs.integers, int)].set(0)
    moments = rewards.mean(where=typical), rewards.std(where=typical), rewards.min(), rewards.max()
    return Dynamics(inputs, stride, jnp.stack(moments), logs.stop_rate, stride > 0, hidden_sizes)


def _find_noise(dynamics: Dynamics, members: Member, rows: Transitions) -> jax.Array:
    """Which numbers change at random. Simulating mere errors as noise would shake a body about.

    Members that lack the skill to predict a number disagree by about as much as they err. Where it
    is the world that is random, they agree, and err alike.
    """
    x = jax.vmap(dynamics.inputs.encode)(rows.obs, rows.actions)
    predict = jax.vmap(jax.vmap(dynamics.transition, (None, 0)), (0, None))
    changes = predict(members.transition, x)[0] * dynamics.stride[None, None]
    actual = jax.vmap(ravel)(rows.new_obs) - jax.vmap(ravel)(rows.obs)
    errors, dissent = jnp.mean((changes - actual[None]) ** 2, 0), changes.var(0, ddof=1)
    where = rows.continues[:, None]
    is_often = jnp.mean(dissent > _MEDIAN_DISSENT * errors, axis=0, where=where) > 0.5
    return ~(is_often & (dissent.sum(0, where=where) > _MEAN_DISSENT * errors.sum(0, where=where)))


def _transition_loss(
    dynamics: Dynamics, params: Params, row: Transitions, noise: jax.Array
) -> tuple[jax.Array, jax.Array]:
    # A simulation's errors lead to impossible states, such as a sine and cosine that disagree.
    # Predicting the true next state from a jittered one teaches the network to return from those.
    # That also blurs fine dynamics, and the best amount differs by task, so the members differ.
    obs = unravel(ravel(row.obs) + dynamics.stride * noise, row.obs)
    x = dynamics.inputs.encode(obs, row.actions)
    change, log_scale, logits = dynamics.transition(params, x)
    seen, is_real = dynamics.inputs.obs, (dynamics.stride > 0) & row.continues
    before, after = (jnp.clip(ravel(x), seen.low, seen.high) for x in (obs, row.new_obs))
    actual = jnp.where(is_real, (after - before) / jnp.where(is_real, dynamics.stride, 1), 0)
    squares = jnp.where(is_real, (change - actual) ** 2, 0)
    # The normal's likelihood gives up on hard rows, by calling them noise. Weighting each by its
    # deviation (Seitzer et al., 2022) keeps contacts and limits worth learning.
    weights = jax.lax.stop_gradient(jnp.exp(log_scale)) * is_real
    real = weights * (squares * jnp.exp(-2 * log_scale) / 2 + log_scale)
    chosen = jax.nn.one_hot(seen.categories(after), NUM_CATEGORIES)
    discrete = -jnp.sum(chosen * jax.nn.log_softmax(logits), where=row.continues)
    return (real.sum() + discrete) / len(change), (squares.sum() + discrete) / len(change)


def _outcome_loss(
    dynamics: Dynamics, params: Params, row: Transitions, noise: jax.Array
) -> tuple[jax.Array, jax.Array]:
    reward, stop_logit = dynamics.outcome(params, dynamics.inputs.encode(row.obs, row.actions))
    mean, deviation, *_ = dynamics.rewards
    loss = (reward - (row.rewards - mean) / jnp.where(deviation > 0, deviation, 1)) ** 2
    cross_entropy = optax.sigmoid_binary_cross_entropy(stop_logit, row.stops)
    loss += jnp.where(row.stops | row.continues, cross_entropy, 0)
    return loss, loss
