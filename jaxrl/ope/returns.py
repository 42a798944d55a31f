"""The distribution of a policy's return, and its lower tail."""

import dataclasses
from typing import Self

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxrl.ope import weights
from jaxrl.ope.staging import stage
from jaxrl.ope.trajectories import Trajectories

_Z = 1.96
ONE_MORE = 3.69  # episodes: with 97.5% confidence, the most that logs with none could expect


@dataclasses.dataclass(frozen=True)
class ReturnDistribution:
    """The logged episodes' discounted returns, weighted as if the policy had made them.

    Attributes:
      returns: [episodes], in the logs' order. Those that were cut off are left out.
      weights: [episodes], which sum to 1, or to 0 if the policy would make none of them.
      agents: how many of the episodes share one of the environment's, on average.
    """

    returns: np.ndarray
    weights: np.ndarray
    agents: float = 1.0

    @classmethod
    def of(cls, logs: Trajectories) -> Self:
        *columns, is_end, count, trials = jax.device_get(_columns(logs))
        returns, log_weights = (x[is_end].astype(float) for x in columns)
        relative = np.exp(log_weights - log_weights.max(initial=-1e300))
        return cls(returns, relative / max(relative.sum(), 1), float(count / trials))

    @property
    def ess(self) -> float:
        """The effective number of independent episodes."""
        return float(self.weights.sum() / max(np.sum(self.weights**2), 1e-300)) / self.agents

    def cdf(self, x: ArrayLike) -> np.ndarray:
        """The chance of a return of at most `x`."""
        order = np.argsort(self.returns)
        totals = np.append(0, np.cumsum(self.weights[order]))
        return totals[np.searchsorted(self.returns[order], np.asarray(x), side="right")]

    def quantile(self, q: ArrayLike) -> np.ndarray:
        """The least return at or below which lies the share `q` of the episodes."""
        if not self.weights.any():
            return np.full(np.shape(q), np.nan)
        return np.quantile(self.returns, np.asarray(q), weights=self.weights, method="inverted_cdf")

    def cvar(self, alpha: float = 0.1) -> tuple[float, float, float]:
        """The mean return of the worst share `alpha` of the episodes, and its 95% interval.

        The interval allows for episodes as bad, or as good, as any that was logged. It says
        nothing of weight that the logs lack, so use it only where the estimate is trusted.
        """
        if not 0 < alpha <= 1:
            raise ValueError(f"alpha is a share above 0 and at most 1, not {alpha}.")
        if not self.weights.any():
            return np.nan, -np.inf, np.inf
        # It is the quantile less the mean shortfall below it (Rockafellar and Uryasev, 2000).
        edge = float(self.quantile(alpha))
        shortfalls = np.maximum(edge - self.returns, 0) / alpha
        value = edge - (mean := float(self.weights @ shortfalls))
        error = _Z * np.sqrt(self.agents * np.sum((self.weights * (shortfalls - mean)) ** 2))
        low = value - np.hypot(error, ONE_MORE / self.ess * shortfalls.max())
        # Were the worst returns rarer than they seem, better ones would take their place.
        spare = min(np.hypot(_Z * np.sqrt(alpha / self.ess), ONE_MORE / self.ess), 1 - alpha)
        high = min(
            value + error + spare * (self.quantile(alpha + spare) - edge) / alpha / 2,
            self.returns.max(),
        )
        return value, float(max(low, self.returns.min())), float(high)


@stage()
def _columns(logs: Trajectories) -> tuple[jax.Array, ...]:
    episodes = logs.episodes
    returns, log_weights = episodes.cumsum(logs.discounted_rewards), weights.last_log_weights(logs)
    return returns, log_weights, logs.is_end, episodes.count, episodes.trials()[1]
