"""Estimates a policy's value by running it in learned models of the environment."""

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import betainc

from jaxrl._core.types import Observation, PyTree
from jaxrl.batch import SampleBatch
from jaxrl.ope.base import Results, ReturnEstimator
from jaxrl.ope.dynamics import DynamicsEnsemble, Member
from jaxrl.ope.episodes import Trajectories
from jaxrl.ope.faults import Faults

_WATCHED = 8  # rollouts on which the members are compared, at each step


class ModelBased(ReturnEstimator):
    """The mean return of simulated episodes, from the logged starts. It needs no probabilities.

    Its results include `novelty`: the discounted share of the simulated steps on which the models
    disagree more than they do on 99% of the logs.

    Attributes:
      num_rollouts: simulated episodes for each member of the ensemble.
    """

    model: DynamicsEnsemble = struct.field(default_factory=DynamicsEnsemble)
    num_rollouts: int = struct.field(pytree_node=False, default=128, kw_only=True)

    def check(self, batch: SampleBatch) -> None:
        if not isinstance(self.model, DynamicsEnsemble):
            raise TypeError(f"model must be a DynamicsEnsemble, not a {type(self.model).__name__}.")
        super().check(batch)

    def evaluate(self, logs: Trajectories, key: jax.Array) -> tuple[Results, Faults]:
        episodes, members = logs.episodes, self.model.num_members
        start_key, key = jax.random.split(key)
        # Evenly spaced, so that every logged start counts as equally as the numbers allow.
        total = members * self.num_rollouts
        places = (jnp.arange(total) + jax.random.uniform(start_key)) / total * episodes.count
        numbers = jnp.minimum(places.astype(int), episodes.count - 1).reshape(-1, members).T
        firsts = jnp.searchsorted(episodes.number, numbers)
        starts = logs.take("obs", firsts)
        each = self.model.trained_params().members, starts, jax.random.split(key, members)
        returns, novelty = jax.lax.map(lambda x: self._simulate(episodes.horizon, *x), each)
        value = returns.mean()
        results = {"v_target": value, "v_target_std": returns.std(), "novelty": novelty.mean()}
        if self.num_resamples:
            reach = _half_width(returns, episodes.trials()[1], self.confidence)
            results |= {"v_target_low": value - reach, "v_target_high": value + reach}
        is_lost = jnp.zeros(len(logs.rewards), bool).at[firsts].max(~jnp.isfinite(returns))
        return results, {"starts a simulated episode whose return is not finite": is_lost}

    def _simulate(
        self, horizon: jax.Array, member: Member, starts: Observation, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """[num_rollouts] of returns, and the novelty."""
        ensemble = self.model.trained_params()
        disagreement = jax.vmap(ensemble.dynamics.disagreement, (None, 0, 0))
        advance = jax.vmap(ensemble.dynamics.step, (None, 0, 0, 0))

        def count_novel(observations: PyTree, actions: PyTree, weights: jax.Array) -> jax.Array:
            is_novel = disagreement(ensemble.members, observations, actions) > ensemble.threshold
            return jnp.stack([weights.sum(where=is_novel), weights.sum()])

        def step(t: jax.Array, carry: PyTree) -> PyTree:
            observations, weights, returns, counts = carry
            keys = jax.random.split(jax.random.fold_in(key, t), (2, self.num_rollouts))
            actions = jax.vmap(self._sample)(observations, keys[0])
            # Comparing the members costs a step of each, so the rollouts take turns.
            watched = (t * _WATCHED + jnp.arange(_WATCHED)) % self.num_rollouts
            sampled = jax.tree.map(lambda x: x[watched], (observations, actions, weights))
            observations, rewards, stops = advance(member, observations, actions, keys[1])
            returns, counts = returns + weights * rewards, counts + count_novel(*sampled)
            return observations, weights * self.gamma * (1 - stops), returns, counts

        start = starts, jnp.ones(self.num_rollouts), jnp.zeros(self.num_rollouts), jnp.zeros(2)
        *_, returns, counts = jax.lax.fori_loop(0, horizon, step, start)
        return returns, counts[0] / counts[1]

    def _sample(self, observation: Observation, key: jax.Array) -> jax.Array:
        """An action, which is NaN if the policy is. One drawn from NaN logits would look sound."""
        distribution = self.target_policy.distribution(observation)
        is_nan = jnp.stack([jnp.isnan(x).any() for x in jax.tree.leaves(distribution)]).any()
        return jax.tree.map(lambda x: jnp.where(is_nan, jnp.nan, x), distribution.sample(key))


def _half_width(returns: jax.Array, num_episodes: jax.Array, confidence: float) -> jax.Array:
    """From [members, rollouts]. Each member is one draw of the bootstrap, so there are few."""
    members = len(returns)
    if members < 2:
        return jnp.array(jnp.inf)
    of_models = returns.mean(axis=1).var(ddof=1) * (1 + 1 / members)
    of_starts = returns.var(axis=1).mean() / jnp.minimum(num_episodes, returns.size)
    width = _student(members - 1, confidence) * jnp.sqrt(of_models + of_starts)
    return jnp.where(num_episodes > 1, width, jnp.inf)


def _student(freedom: int, confidence: float) -> jax.Array:
    """The t within which Student's distribution has the mass `confidence`."""
    t = jnp.geomspace(1e-3, 1e4, 1024)
    return jnp.interp(confidence, 1 - betainc(freedom / 2, 0.5, freedom / (freedom + t**2)), t)
