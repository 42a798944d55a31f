"""Picks the soundest estimate of each policy, ranks the policies, and says what that shows."""

import statistics
from collections.abc import Mapping

from jaxrl import ope
from jaxrl._core.types import Json
from jaxrl.ope.comparison import differences
from jaxrl.ope.comparison.differences import Valued
from jaxrl.ope.comparison.estimation import Estimates
from jaxrl.ope.comparison.inputs import LOGS

_NORMAL = statistics.NormalDist()


class Decision:
    """What the estimates show.

    Attributes:
      recommended: the name of the estimator to go by, for each policy.
      ranking: the policies, by those estimates.
      winner: the first, if it is shown to beat each other policy or, with none, the logs.
      beat_logs: those that are shown to beat the logging policy, allowing for their number.
    """

    def __init__(self, estimates: Estimates, logged: ope.ReturnDistribution) -> None:
        self._estimates, figures = estimates, estimates.figures
        self._logs = differences.of_logs(
            [x for own in figures.values() for x in own.values()], logged
        )
        self.recommended = {name: self._recommend(own) for name, own in figures.items()}
        values = [figures[name][method]["v_target"] for name, method in self.recommended.items()]
        self.ranking: list[str] = [list(figures)[i] for i in ope.rank(values).tolist()]
        first, *others = self.ranking
        wins = all(self.difference(first, other)[1] > 0 for other in others or [LOGS])
        self.winner = first if wins and self.is_trusted(first) else None
        self.beat_logs = [x for x in self.ranking if self.is_trusted(x) and self._beats_logs(x)]

    def is_trusted(self, policy: str) -> bool:
        return _can_decide(self._estimates.figures[policy][self.recommended[policy]])

    def has_weights(self, method: str) -> bool:
        return isinstance(self._estimates.estimators[method], ope.ImportanceEstimator)

    def difference(
        self, first: str, second: str, method: str | None = None
    ) -> tuple[float, float, float]:
        return differences.between(self._valued(first, method), self._valued(second, method))

    def distribution(self, policy: str) -> ope.ReturnDistribution | None:
        """Of its return, if the weights can be trusted."""
        if policy == LOGS:
            return self._logs.distribution
        own = self._estimates.figures[policy]
        is_sound = any(x["trusted"] for method, x in own.items() if self.has_weights(method))
        return self._estimates.distributions[policy] if is_sound else None

    def _valued(self, policy: str, method: str | None) -> Valued:
        if policy == LOGS:
            return self._logs
        own, method = self._estimates.figures[policy], method or self.recommended[policy]
        if method not in own:
            raise ValueError(f"The estimator {method!r} could not value {policy!r}.")
        is_sound = own[method]["trusted"] and self.has_weights(method)
        return Valued(own[method], self.distribution(policy) if is_sound else None)

    def _recommend(self, own: Mapping[str, Json]) -> str:
        """The first that is trusted. With none, weights say little, and a model may rank well."""
        trusted = [method for method, x in own.items() if _can_decide(x)]
        return (trusted or sorted(own, key=self.has_weights))[0]

    def _beats_logs(self, policy: str) -> bool:
        """With Bonferroni's correction, as one of many would by chance."""
        value, low, _ = self.difference(policy, LOGS)
        widening = _NORMAL.inv_cdf(0.05 / len(self.ranking)) / _NORMAL.inv_cdf(0.025)
        return value > (value - low) * max(widening, 1)


def _can_decide(figures: Json) -> bool:
    """A value with no rewards behind it is only a bound, but that is all that a decision needs."""
    return not ope.Reason(figures["reasons"]) & ~ope.Reason.NO_REWARDS
