"""The estimators' formulas, in the notation of Thomas and Brunskill (2016).

Each takes `Trajectories`, and gives the terms of its sum. Below, `rho_t` is the product of an
episode's probability ratios up to step `t`, and `mean` is over episodes. Where episodes are cut
off, `WeightedSum.of` multiplies `rho_t` by the weight of the censoring.
"""

import chex
import jax
import jax.numpy as jnp

from jaxrl.ope.trajectories import Trajectories
from jaxrl.ope.weighted_sum import WeightedSum

_NOT_FINITE = "is given a value that is not finite by the Q model or the policy"


def importance_sampling(logs: Trajectories, per_decision: bool = True) -> WeightedSum:
    """`mean(sum_t gamma^t rho_t r_t)`. Unless `per_decision`, every `rho_t` is the last one."""
    chex.assert_shape([logs.rewards, logs.log_weights], logs.episodes.step.shape)
    if per_decision:
        return WeightedSum.of(logs, logs.rewards)
    # A whole episode is one decision, which its last row stands for.
    returns = logs.episodes.cumsum(logs.discounted_rewards)
    terms = WeightedSum.of(logs, jnp.where(logs.is_end, returns, 0))
    return terms.replace(
        log_discounts=jnp.zeros_like(returns),
        log_weights=terms.last_weights(logs),
        step=jnp.zeros_like(logs.episodes.step),
    )


def weighted_importance_sampling(
    logs: Trajectories, per_decision: bool = True, keep_ended: bool = True
) -> WeightedSum:
    """`importance_sampling`, with `rho_t / mean(rho_t)` in place of `rho_t`."""
    normalizer = "all" if keep_ended or not per_decision else "running"
    return importance_sampling(logs, per_decision).replace(normalizer=normalizer)


def direct_method(logs: Trajectories, v: jax.Array) -> WeightedSum:
    """`mean(V(s_0))`, where `v` [rows] is `V(s_t)`."""
    chex.assert_equal_shape([logs.rewards, v])
    v_0 = jnp.where(logs.episodes.step == 0, v, 0)
    terms = WeightedSum.of(logs, jnp.zeros_like(v), v_0)
    return terms.replace(faults={_NOT_FINITE: ~jnp.isfinite(v_0)})


def doubly_robust(logs: Trajectories, v: jax.Array, q: jax.Array, gamma: float) -> WeightedSum:
    """`mean(V(s_0) + sum_t gamma^t rho_t (r_t + gamma V(s_t+1) - Q(s_t, a_t)))`.

    `v` and `q` [rows] are `V(s_t)` and `Q(s_t, a_t)`. After an episode's last row, `V` is 0.
    """
    chex.assert_equal_shape([logs.rewards, logs.log_weights, v, q])
    v_0 = jnp.where(logs.episodes.step == 0, v, 0)
    is_final = logs.episodes.is_last | (logs.episodes.step >= logs.episodes.horizon - 1)
    v_next = jnp.where(is_final, 0, jnp.roll(v, -1))
    # A row that is cut off has no next state, so those that go on stand in for it.
    td_errors = (logs.rewards + gamma * v_next - q) * logs.censoring.continuation
    return WeightedSum.of(logs, td_errors, v_0).replace(faults={_NOT_FINITE: ~jnp.isfinite(v + q)})


def weighted_doubly_robust(
    logs: Trajectories, v: jax.Array, q: jax.Array, gamma: float, keep_ended: bool = True
) -> WeightedSum:
    """`doubly_robust`, with `rho_t / mean(rho_t)` in place of `rho_t`."""
    return doubly_robust(logs, v, q, gamma).replace(normalizer="all" if keep_ended else "running")
