"""The interval of a simulated value: what the members differ by, and an error that they share."""

from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import ndtri

from jaxrl._core.types import Action, Observation
from jaxrl.ope import bootstrap, trust
from jaxrl.ope.dynamics import Ensemble
from jaxrl.ope.trajectories import Trajectories

# Both are empirical: about the least that made intervals hold on tasks of benchmarks/ope_cases.py.
_NOVEL_ERROR = 0.35  # of the way to each end of the range, for each share of novel steps
_DRIFT, _DRIFT_STEPS = 0.1, 200  # of the way to the nearer end, reached over so many steps


class Novelty(struct.PyTreeNode):
    """Scalars on the simulated steps.

    Attributes:
      share: of those that are unlike 99% of the logged ones.
      untried: the share whose discrete action the logs do not take in such a state.
      reward_error: the standard error of a mean reward over the logged rows with such actions.
    """

    share: jax.Array
    untried: jax.Array
    reward_error: jax.Array

    @classmethod
    def of(cls, ensemble: Ensemble, observations: Observation, actions: Action) -> Self:
        support, compare = ensemble.support, jax.vmap(ensemble.dynamics.disagreement, (None, 0, 0))
        variances = compare(ensemble.members, observations, actions)
        disagreements = jnp.sqrt(variances / (ensemble.usual_disagreement + 1e-12))
        is_far, is_untried = support.judge(observations, actions)
        is_novel = (disagreements > 1.001) | is_far
        error = ensemble.dynamics.rewards[1] / jnp.sqrt(support.effective_rows(actions))
        return cls(is_novel.mean(), is_untried.mean(), error)


def interval(
    means: jax.Array,
    start_error: jax.Array,
    novelty: Novelty,
    logs: Trajectories,
    confidence: float,
    key: jax.Array,
    num_resamples: int,
) -> dict[str, jax.Array]:
    """The ends, and resamples that pair policies, from each member's mean return [members]."""
    value, members = means.mean(), len(means)
    # Each member is one draw of a bootstrap, so their mean is Student's.
    normals = jax.random.normal(key, (2, num_resamples, members))
    scales = jnp.sqrt(jnp.sum(normals[1, :, 1:] ** 2, axis=1))
    resamples = value + normals[0] @ (means - value) / scales
    sampling = jnp.abs(bootstrap.quantiles(jnp.stack([resamples] * 2), confidence) - value)
    # Members smooth over rare actions alike, and so agree better than the logs entitle them to.
    error = jnp.hypot(start_error, novelty.reward_error * logs.span)
    sampling = jnp.hypot(sampling, ndtri((1 + confidence) / 2) * error)
    # What all the members get wrong alike shows in none of that. It grows with the time that they
    # spend guessing. After an action that was never tried, anything may follow.
    doubt = _NOVEL_ERROR * novelty.share + novelty.untried * logs.span
    is_guess = novelty.share > trust.MOST_NOVELTY  # no factor made those hold on every task
    room = jnp.abs(logs.value_range - value)
    drift = _DRIFT * jnp.minimum(logs.span / _DRIFT_STEPS, 1) * room.min()  # on known ground too
    arms = jnp.where(jnp.isinf(room) | is_guess, jnp.inf, sampling + doubt * room + drift)
    low, high = jnp.clip(value + jnp.array([-1, 1]) * arms, *logs.value_range)
    return {"v_target_low": low, "v_target_high": high, "v_target_resamples": resamples}
