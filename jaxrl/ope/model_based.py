"""Estimates a policy's value by running it in learned models of the environment."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import betainc

from jaxrl.batch import SampleBatch
from jaxrl.ope import dynamics
from jaxrl.ope.dynamics import DynamicsEnsemble, Fit, Member
from jaxrl.ope.faults import Faults
from jaxrl.ope.learning import Learner, Metrics
from jaxrl.ope.returns import Results, ReturnEstimator, Rows
from jaxrl.ope.transitions import Transitions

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

    def _learners(self) -> dict[str, Learner]:
        return {"model": self.model}

    def _check_options(self) -> None:
        if not isinstance(self.model, DynamicsEnsemble):
            raise TypeError(f"model must be a DynamicsEnsemble, not a {type(self.model).__name__}.")
        super()._check_options()

    def _learn(self, logs: Transitions, key: jax.Array) -> tuple[dict[str, Any], Metrics]:
        fit, metrics = dynamics.fit(self.model, logs, key)
        return {"model": fit}, metrics

    def _value(self, batch: SampleBatch, rows: Rows, key: jax.Array) -> tuple[Results, Faults]:
        fit, episodes, members = self.model._trained(), rows.episodes, self.model.num_members
        start_key, key = jax.random.split(key)
        # Evenly spaced, so that every logged start counts as equally as the numbers allow.
        total = members * self.num_rollouts
        places = (jnp.arange(total) + jax.random.uniform(start_key)) / total * episodes.count
        numbers = jnp.minimum(places.astype(int), episodes.count - 1).reshape(-1, members).T
        firsts = jnp.searchsorted(episodes.number, numbers)
        starts = jax.tree.map(lambda x: x[episodes.order[firsts]], batch["obs"])

        returns, novelty = jax.lax.map(
            lambda x: self._simulate(fit, episodes.horizon, *x),
            (fit.members, starts, jax.random.split(key, members)),
        )
        value = returns.mean()
        results = {"v_target": value, "v_target_std": returns.std(), "novelty": novelty.mean()}
        if self.num_resamples:
            reach = _half_width(returns, episodes.trials()[1], self.confidence)
            results |= {"v_target_low": value - reach, "v_target_high": value + reach}
        is_lost = jnp.zeros(batch.count, bool).at[firsts].max(~jnp.isfinite(returns))
        return results, {"starts a simulated episode whose return is not finite": is_lost}

    def _simulate(
        self, fit: Fit, horizon: jax.Array, member: Member, starts: Any, key: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """[num_rollouts] of returns, and the novelty."""

        def count_novel(observations: Any, actions: Any, weights: jax.Array) -> jax.Array:
            spreads = jax.vmap(fit.form.disagreement, (None, 0, 0))(
                fit.members, observations, actions
            )
            return jnp.stack([weights.sum(where=spreads > fit.familiar), weights.sum()])

        def step(t: jax.Array, carry: Any) -> Any:
            observations, weights, returns, counts = carry
            keys = jax.random.split(jax.random.fold_in(key, t), (2, self.num_rollouts))
            actions = jax.vmap(self._sample)(observations, keys[0])
            # Comparing the members costs a step of each, so the rollouts take turns.
            watched = (t * _WATCHED + jnp.arange(_WATCHED)) % self.num_rollouts
            counts += count_novel(
                *jax.tree.map(lambda x: x[watched], (observations, actions, weights))
            )
            move = jax.vmap(fit.form.step, (None, 0, 0, 0))
            observations, rewards, stops = move(member, observations, actions, keys[1])
            return (
                observations,
                weights * self.gamma * (1 - stops),
                returns + weights * rewards,
                counts,
            )

        start = starts, jnp.ones(self.num_rollouts), jnp.zeros(self.num_rollouts), jnp.zeros(2)
        *_, returns, counts = jax.lax.fori_loop(0, horizon, step, start)
        return returns, counts[0] / counts[1]

    def _sample(self, observation: Any, key: jax.Array) -> jax.Array:
        """An action, which is NaN if the policy is. One drawn from NaN logits would look sound."""
        distribution = self._distribution(observation)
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
