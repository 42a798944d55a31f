"""Checks a model's estimate against importance weights, where the logs have them."""

import jax
import jax.numpy as jnp

from jaxrl.ope import formulas, trust, weighted, weights
from jaxrl.ope.faults import Faults
from jaxrl.ope.staging import stage
from jaxrl.ope.target import TargetPolicy
from jaxrl.ope.trajectories import Trajectories
from jaxrl.ope.trust import Reason, Results

_SHARED = (
    "is of one of several agents that share a policy, and a model would take the others to act as "
    "logged. Use an estimator with weights, or a JointPolicy and its `joint_batch`"
)
_TOO_FEW = int(
    Reason.FEW_EPISODES | Reason.LOW_ESS | Reason.DETERMINISTIC_LOGS | Reason.BEYOND_LOGS
)
_SLACK = 0.5  # of an interval's arm, as one in 20 would contradict a perfect model

_formula = stage()(formulas.weighted_importance_sampling)


def faults(logs: Trajectories) -> Faults:
    """The rows that no model of one agent can value."""
    if logs.episodes.trial is None:
        return {}
    return {_SHARED: jnp.broadcast_to(logs.episodes.are_shared, logs.rewards.shape)}


def audited(
    results: Results,
    logs: Trajectories,
    policy: TargetPolicy,
    key: jax.Array,
    confidence: float,
    num_resamples: int,
) -> Results:
    """A model's `results`, with an interval that holds if either it or the weights are right.

    Where the weights have enough episodes, the interval spans theirs and the estimate. Elsewhere it
    is the model's own, within theirs. A model with no interval of its own is then not trusted.
    """
    low, high = logs.value_range
    check = {"v_target_low": low, "v_target_high": high, "reasons": jnp.array(_TOO_FEW)}
    is_void = jnp.array(False)
    if num_resamples and weights.are_logged(logs.batch) and policy.has_log_prob(logs.batch["obs"]):
        logs, error = weights.weigh(logs, policy)
        check = weighted.estimate(_formula(logs), logs, key, confidence, num_resamples)
        is_void = error.failed
    results = _merge(results, check, is_void, logs.value_range)
    return {k: x for k, x in results.items() if num_resamples or not k.endswith(("_low", "_high"))}


@stage()
def _merge(own: Results, check: Results, is_void: jax.Array, value_range: jax.Array) -> Results:
    value, names = own["v_target"], ("v_target_low", "v_target_high")
    is_void |= check["reasons"] & int(Reason.EXCESS_WEIGHT) != 0
    low, high = jnp.where(is_void, value_range, jnp.stack([check[x] for x in names]))
    is_sure = (check["reasons"] == 0) & ~is_void
    middle = check.get("v_target", value)
    is_near = (low - _SLACK * (middle - low) <= value) & (value <= high + _SLACK * (high - middle))
    conditions = {Reason.CONTRADICTED: is_sure & ~is_near}
    if names[0] in own:
        overlaps = (own[names[0]] <= high) & (low <= own[names[1]])
        is_own = overlaps & (is_void | (check["reasons"] & _TOO_FEW != 0))
        low = jnp.where(is_own, jnp.maximum(low, own[names[0]]), low)
        high = jnp.where(is_own, jnp.minimum(high, own[names[1]]), high)
        conditions[Reason.CONTRADICTED] |= ~is_sure & ~overlaps
    else:
        conditions[Reason.UNCHECKED] = ~is_sure
    ends = {names[0]: jnp.minimum(low, value), names[1]: jnp.maximum(high, value)}
    shared = jnp.where(is_void, 0, check["reasons"] & int(Reason.NO_REWARDS))
    return own | ends | {"reasons": own.get("reasons", 0) | shared | trust.reasons(conditions)}
