"""Logs that several known policies made, each of them whole episodes."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike

from jaxrl._core import trees
from jaxrl._core.types import Action, Observation
from jaxrl.ope import blocks, recall
from jaxrl.ope.faults import Faults
from jaxrl.ope.trajectories import Trajectories
from jaxrl.policies import Policy

_TOLERANCE = 0.02  # of a logged log-probability
_ITERATIONS = 50


class Mixture(struct.PyTreeNode):
    """The policies that made the logs, for an estimator's `behavior`.

    An episode is then weighted against its probability under all of them (Veach and Guibas, 1995).
    So the logs need to cover the target only between them, and one far from it does no harm.

    Attributes:
      shares: how many of the episodes each made, in any units. By default, they are found by
        matching the policies with the logged probabilities.
    """

    policies: Sequence[Policy]
    shares: ArrayLike | Sequence[float] | None = None

    def check(self, has_probabilities: bool) -> None:
        """Raises unless it has policies, and a share for each or the means to find one."""
        if self.shares is None and not has_probabilities:
            raise ValueError(
                "The logs have no probabilities to show which policy made how many episodes. Say "
                "so with behavior=Mixture(policies, shares)."
            )
        if not self.policies or not all(isinstance(x, Policy) for x in self.policies):
            raise TypeError("behavior must be a Policy, or a list or Mixture of at least one.")
        if self.shares is not None and not trees.is_traced(self.shares):
            shares = np.asarray(self.shares, float)
            if shares.shape != (len(self.policies),) or not 0 <= shares.min() < shares.sum() * 2:
                raise ValueError(f"Give a share of 0 or more for each policy, not {self.shares}.")

    def log_probs(self, logs: Trajectories) -> tuple[jax.Array, Faults]:
        """For each arranged row, the log-probability of its action given its episode so far."""
        episodes, rows = logs.episodes, logs.batch
        seen = [recall.along(x, rows["obs"], episodes) for x in self.policies]
        each = blocks.each(self._each, seen, rows["actions"])[episodes.order]
        faults = {"is of agents that share a policy, which no Mixture can be": episodes.are_shared}
        if self.shares is None:
            shares, is_foreign = _find_shares(each, logs)
            faults["has a logged probability that no policy of `behavior` gives"] = is_foreign
        else:
            shares = jnp.asarray(self.shares, float)
        # Relative to the likeliest policy at each step, so that long sums keep their precision.
        steps = each - each.max(axis=1, keepdims=True)
        so_far = jax.vmap(episodes.cumsum, 1, 1)(steps)
        before = jnp.where(episodes.step[:, None] > 0, jnp.roll(so_far, 1, axis=0), 0)
        return logsumexp(jax.nn.log_softmax(before + jnp.log(shares)[None]) + each, axis=1), faults

    def _each(self, seen: Sequence[Observation], action: Action) -> jax.Array:
        parts = map(recall.distribution, self.policies, seen)
        return jnp.stack([x.log_prob(action) for x in parts])


def _find_shares(each: jax.Array, logs: Trajectories) -> tuple[jax.Array, jax.Array]:
    """By maximum likelihood, as an episode may fit several. Also the rows of any that fit none."""
    episodes, count = logs.episodes, each.shape[1]
    has_logp = "action_logp" in logs.batch
    logged = logs.take("action_logp") if has_logp else jnp.log(logs.take("action_prob"))
    differs = ~(jnp.abs(each - logged[:, None]) <= _TOLERANCE) & ~logs.placeholder[:, None]
    fits = jax.vmap(episodes.cumsum, 1, 1)(differs.astype(int)) == 0
    is_foreign, fits = ~fits.any(axis=1), fits & episodes.is_last[:, None]

    def improve(_: jax.Array, shares: jax.Array) -> jax.Array:
        claims = fits * shares[None]
        return (claims / jnp.maximum(claims.sum(axis=1, keepdims=True), 1e-30)).sum(axis=0)

    return jax.lax.fori_loop(0, _ITERATIONS, improve, jnp.ones(count)), is_foreign
