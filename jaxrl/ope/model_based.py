"""Estimates a policy's value by running it in learned models of the environment."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl._core import quick_keys, trees
from jaxrl._core.types import Action, Observation
from jaxrl.batch import SampleBatch
from jaxrl.ope import audit, model_error, recall, trust
from jaxrl.ope.base import ReturnEstimator
from jaxrl.ope.dynamics import DynamicsEnsemble, Member
from jaxrl.ope.faults import Faults
from jaxrl.ope.staging import stage
from jaxrl.ope.trajectories import Trajectories
from jaxrl.ope.trust import Results

_ROLLOUTS = 64  # at a time
_STEPS, _MOST_REPEATS = 1000, 16  # short episodes are simulated again, up to so many steps
_STALE = "would be valued by a model that reads the memory of another policy. Train it again"


class _Rollouts(NamedTuple):
    """Arrays have a leading axis [rollouts]."""

    observations: Observation
    weights: jax.Array  # the discount, times the chance of having come so far
    returns: jax.Array
    spans: jax.Array  # the sum of the weights so far
    witness: tuple[Observation, Action]  # one of the steps, drawn by their weights


class ModelBased(ReturnEstimator):
    """The mean return of simulated episodes, from the logged starts. It needs no probabilities.

    Its results include `novelty`: the discounted share of the simulated steps that lie further
    from the logs, or on which the models disagree more, than 99% of the logged ones.

    Attributes:
      num_rollouts: simulated episodes for each member of the ensemble. The default is 64, and up
        to 1,024 for short episodes.
    """

    model: DynamicsEnsemble = struct.field(default_factory=DynamicsEnsemble)
    num_rollouts: int | None = struct.field(pytree_node=False, default=None, kw_only=True)

    def check(self, batch: SampleBatch) -> None:
        if not isinstance(self.model, DynamicsEnsemble):
            raise TypeError(f"model must be a DynamicsEnsemble, not a {type(self.model).__name__}.")
        super().check(batch)

    def evaluate(self, logs: Trajectories, key: jax.Array) -> tuple[Results, Faults]:
        (results, faults), policy = self._value(logs, key), self.target_policy
        results = audit.audited(results, logs, policy, key, self.confidence, self.num_resamples)
        return results, faults | audit.faults(logs)

    @stage(has_loops=True)
    def _value(self, logs: Trajectories, key: jax.Array) -> tuple[Results, Faults]:
        episodes, ensemble = logs.episodes, self.model.trained_params()
        members, size = self.model.num_members, self.num_rollouts or _ROLLOUTS
        most = 1 if self.num_rollouts else _MOST_REPEATS
        repeats = jnp.clip(_STEPS // episodes.horizon, 1, most)
        start_key, draw_key, key = jax.random.split(quick_keys.of(key), 3)
        # Evenly spaced, so that every logged start counts as equally as the numbers allow.
        places = jnp.arange(size * members).reshape(size, members).T * repeats
        places = places[None] + jnp.arange(most)[:, None, None] + jax.random.uniform(start_key)
        numbers = (places / (size * members * repeats) * episodes.count).astype(int)
        firsts = jnp.searchsorted(episodes.number, jnp.minimum(numbers, episodes.count - 1))

        def simulate(repeat: jax.Array) -> tuple[jax.Array, tuple[Observation, Action]]:
            keys = jax.random.split(jax.random.fold_in(key, repeat), members)
            each = ensemble.members, logs.take("obs", firsts[repeat]), keys
            return jax.lax.map(lambda x: self._simulate(episodes.horizon, *x), each)

        def add(repeat: jax.Array, carry: tuple[jax.Array, object]) -> tuple[jax.Array, object]:
            returns, witnesses = simulate(repeat)
            return carry[0].at[repeat].set(returns), witnesses

        blank = jax.tree.map(jnp.zeros_like, jax.eval_shape(simulate, repeats)[1])
        returns, witnesses = jax.lax.fori_loop(0, repeats, add, (jnp.zeros(firsts.shape), blank))
        is_run = (jnp.arange(most) < repeats)[:, None, None]
        means, deviation = returns.mean((0, 2), where=is_run), returns.std(where=is_run)
        witnesses = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), witnesses)
        novelty = model_error.Novelty.of(ensemble, *witnesses)

        results = {"v_target": means.mean(), "v_target_std": deviation, "novelty": novelty.share}
        results["reasons"] = trust.reasons(
            {
                trust.Reason.NOVEL: novelty.share > trust.MOST_NOVELTY,
                trust.Reason.UNTRIED_ACTIONS: novelty.untried * logs.span > 0.01,
            }
        )
        starts = jnp.minimum(episodes.trials()[1], size * members * repeats)
        error, draws = deviation / jnp.sqrt(starts), (draw_key, self.num_resamples or 1)
        results |= model_error.interval(means, error, novelty, logs, self.confidence, *draws)
        is_lost = jnp.zeros(len(logs.rewards), bool).at[firsts].max(~jnp.isfinite(returns))
        faults = {"starts a simulated episode whose return is not finite": is_lost}
        if ensemble.owner is not None:
            is_stale = jnp.any(ensemble.owner != trees.checksum(self.policy))
            faults = {_STALE: is_stale & (episodes.step == 0)} | faults
        if self.policy.has_memory:  # the world then hides things, and members may all miss them
            del results["v_target_low"], results["v_target_high"]
        return results, faults

    def _simulate(
        self, horizon: jax.Array, member: Member, starts: Observation, key: jax.Array
    ) -> tuple[jax.Array, tuple[Observation, Action]]:
        """[rollouts] of returns, and one step of each."""
        advance = jax.vmap(self.model.trained_params().dynamics.step, (None, 0, 0, 0))
        size, starts = len(jax.tree.leaves(starts)[0]), recall.at_starts(self.policy, starts)
        follow = jax.vmap(lambda seen, new: recall.following(self.policy, seen, recall.plain(new)))

        def step(t: jax.Array, old: _Rollouts) -> _Rollouts:
            keys = jax.random.split(jax.random.fold_in(key, t), (3, size))
            actions = jax.vmap(self._sample)(old.observations, keys[0])
            observations, rewards, stops = advance(member, old.observations, actions, keys[1])
            spans, weights = old.spans + old.weights, old.weights * self.gamma * (1 - stops)
            is_drawn = jax.vmap(jax.random.uniform)(keys[2]) * spans < old.weights
            witness = jax.vmap(trees.select)(is_drawn, (old.observations, actions), old.witness)
            returns = old.returns + old.weights * rewards
            return _Rollouts(
                follow(old.observations, observations), weights, returns, spans, witness
            )

        actions = jax.eval_shape(jax.vmap(self._sample, (0, None)), starts, key)
        zeros, witness = jnp.zeros(size), (starts, jax.tree.map(jnp.zeros_like, actions))
        last = jax.lax.fori_loop(
            0, horizon, step, _Rollouts(starts, zeros + 1, zeros, zeros, witness)
        )
        return last.returns, last.witness

    def _sample(self, observation: Observation, key: jax.Array) -> jax.Array:
        """An action, which is NaN if the policy is. One drawn from NaN logits would look sound."""
        distribution = self.target_policy.distribution(observation)
        is_nan = jnp.stack([jnp.isnan(x).any() for x in jax.tree.leaves(distribution)]).any()
        return jax.tree.map(lambda x: jnp.where(is_nan, jnp.nan, x), distribution.sample(key))
