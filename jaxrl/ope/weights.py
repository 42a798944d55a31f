"""Importance weights, which stay in log space, and what they show of the logs' cover."""

import functools

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxrl._core import sharding
from jaxrl._core.types import PyTree
from jaxrl.batch import SampleBatch, schema
from jaxrl.distributions import Categorical, Distribution
from jaxrl.ope import blocks, recall, target
from jaxrl.ope.faults import Faults, RowError
from jaxrl.ope.mixture import Mixture
from jaxrl.ope.staging import stage
from jaxrl.ope.target import TargetPolicy
from jaxrl.ope.trajectories import Cover, Trajectories
from jaxrl.policies import Policy

_NEVER = "has an action that `behavior` never takes"
_NAN = "is given a probability of NaN by the policy, or probabilities that do not sum to 1"
_SCALARS = (*schema.SCALARS, "mixed_logp")
_ROUNDING = 1e-4  # of a mean of ratios, which no number of rows averages away
LARGEST_LOG = 25.0  # whose square still adds up in float32


def weigh(
    logs: Trajectories,
    policy: TargetPolicy,
    behavior: Policy | Mixture | None = None,
    max_weight: float | None = None,
    mesh: Mesh | None = None,
) -> tuple[Trajectories, RowError]:
    """`logs` with the weights of `policy` and what those show, and the first row that has none."""
    log_weights, placeholder, cover, error = _weigh(logs, policy, behavior, max_weight, mesh)
    return logs.replace(log_weights=log_weights, placeholder=placeholder, cover=cover), error


def are_logged(batch: SampleBatch) -> bool:
    """Whether the batch says how likely its actions were."""
    return "action_logp" in batch or "action_prob" in batch


def last_log_weights(logs: Trajectories) -> jax.Array:
    """[rows]: each whole episode's, with that of the censoring, on its last row, or else -inf."""
    return jnp.where(logs.is_end, logs.log_weights + logs.censoring.log_weights, -jnp.inf)


@stage("mesh")
def _weigh(
    logs: Trajectories,
    policy: TargetPolicy,
    behavior: Policy | Mixture | None,
    max_weight: float | None,
    mesh: Mesh | None,
) -> tuple[jax.Array, jax.Array, Cover, RowError]:
    rows, episodes, faults = dict(logs.batch), logs.episodes, Faults()
    numbers = jnp.arange(logs.batch.count, dtype=episodes.order.dtype)
    if isinstance(behavior, Mixture):

        def unarrange(x: jax.Array) -> jax.Array:
            return jnp.zeros(len(numbers), x.dtype).at[episodes.order].set(x)

        stand_ins = logs.replace(placeholder=episodes.arrange(_is_stand_in(rows, logs.batch.count)))
        logged, faults = behavior.log_probs(stand_ins)
        faults = {cause: unarrange(x) for cause, x in faults.items()}
        rows, behavior = rows | {"mixed_logp": unarrange(logged)}, None

    if behavior is not None:
        rows["behavior_obs"] = recall.along(behavior, rows["obs"], episodes)
    rows["obs"] = recall.along(policy, rows["obs"], episodes)
    # In the batch's own order, so that observations are read in turn however rows are shuffled.
    score = functools.partial(_score, policy, behavior, _tried(policy, rows))
    if mesh is None:
        new, old, untried, allowed = blocks.each(score, rows)
    else:
        new, old, untried, allowed = sharding.gathered(lambda x: blocks.each(score, x), rows, mesh)
        rows = sharding.replicate({k: x for k, x in rows.items() if k in _SCALARS}, mesh)
    placeholder = _is_stand_in(rows, len(new)) | (rows.get("diverged", 0) != 0) & jnp.isnan(
        new - old
    )
    log_ratios = jnp.where(placeholder, 0, new - old)
    faults |= {target.NO_CHOICE: ~allowed}
    if behavior is None and "mixed_logp" not in rows:
        faults |= _of_logged(rows, old)
    else:
        faults[_NEVER] = ~jnp.isfinite(old) & ~placeholder
    if policy.logged is not None:
        faults |= _of_column(policy.logged.column, logs.batch, new)
    error = RowError.find(faults | {_NAN: jnp.isnan(log_ratios)}, numbers)

    is_counted = episodes.step < episodes.horizon
    log_weights = episodes.joint_cumsum(jnp.where(is_counted, episodes.arrange(log_ratios), 0))
    cover = _cover(logs.replace(log_weights=log_weights), log_ratios, untried, max_weight)
    if not _are_discrete(logs.batch["actions"]):
        # A deterministic policy logs a probability of 1, but so does a uniform one on [0, 1].
        is_off = jnp.abs(cover.mean_ratio - 1) > 4 * cover.ratio_error
        cover = cover.replace(are_points=is_off & (jnp.mean((old == 0) & ~placeholder) > 0.01))
    if max_weight is not None:
        log_weights = jnp.minimum(log_weights, jnp.log(max_weight))
    placeholder = episodes.arrange(placeholder) if "diverged" in rows else logs.placeholder
    return log_weights, placeholder, cover, error


def _score(
    policy: TargetPolicy, behavior: Policy | None, tried: jax.Array | None, row: dict[str, PyTree]
) -> tuple[jax.Array, ...]:
    """The action's two log-probabilities, the chance of an untried one, and if it is a choice."""
    new, untried, allowed = policy.log_prob(row), jnp.zeros(()), jnp.array(True)
    if behavior is not None:
        old = recall.distribution(behavior, row["behavior_obs"]).log_prob(row["actions"])
    else:
        old = row["mixed_logp"] if "mixed_logp" in row else _logged(row)
    if policy.logged is None:
        distribution = policy.distribution(row["obs"])
        allowed = target.allows(distribution, row["actions"])
        if tried is not None and isinstance(distribution, Categorical):
            untried = distribution.expectation(~tried).sum()
    if _are_discrete(row["actions"]):  # logs that are sure of their action take no other
        untried = jnp.where(old > -1e-6, -jnp.expm1(new), untried)
    return new, old.astype(float), untried, allowed


def _tried(policy: TargetPolicy, rows: dict[str, PyTree]) -> jax.Array | None:
    """[choices]: whether the logs ever make each, if the action is one choice."""
    first = jax.tree.map(lambda x: x[0], rows["obs"])
    like: Distribution | None = None if policy.logged else policy.distribution(first)
    if not isinstance(like, Categorical) or jnp.size(like.logits) != jnp.shape(like.logits)[-1]:
        return None
    shape = jnp.shape(like.logits)
    chosen = rows["actions"].ravel().astype(jnp.uint32)
    return jnp.zeros(shape[-1], bool).at[chosen].set(True, mode="drop").reshape(shape)


def _are_discrete(actions: PyTree) -> bool:
    return all(x.dtype.kind in "biu" for x in jax.tree.leaves(actions))


def _logged(rows: dict[str, PyTree]) -> jax.Array:
    return rows["action_logp"] if "action_logp" in rows else jnp.log(rows["action_prob"])


def _is_stand_in(rows: dict[str, PyTree], count: int) -> jax.Array:
    """A rollout logs an action that is not finite as a placeholder, with a probability of 1."""
    if "diverged" not in rows or not rows.keys() & {"action_logp", "action_prob"}:
        return jnp.zeros(count, bool)
    return (rows["diverged"] != 0) & (_logged(rows) == 0)


def _of_logged(rows: dict[str, PyTree], logged: jax.Array) -> Faults:
    usable = jnp.isfinite(logged)
    faults = {"has a probability that is not positive, or that needs action_logp": ~usable}
    if "action_prob" in rows and "action_logp" in rows:
        agrees = jnp.isclose(rows["action_prob"], jnp.exp(logged), *schema.PROBABILITY_TOLERANCES)
        faults["has an action_prob that contradicts its action_logp"] = usable & ~agrees
    return faults


def _of_column(column: str, batch: SampleBatch, log_probs: jax.Array) -> Faults:
    most = schema.PROBABILITY_TOLERANCES[0] if _are_discrete(batch["actions"]) else jnp.inf
    return {f"has no probability in the column {column!r}": ~(log_probs < most)}


def _cover(
    logs: Trajectories, log_ratios: jax.Array, untried: jax.Array, max_weight: float | None
) -> Cover:
    episodes, count = logs.episodes, logs.episodes.count
    trials = episodes.trials()[1]
    last = jax.lax.stop_gradient(last_log_weights(logs))
    relative = jnp.exp(last - jnp.where(jnp.isneginf(last.max()), 0, last.max()))
    ess = relative.sum() ** 2 / jnp.maximum(jnp.sum(relative**2), 1) * trials / count
    cap = LARGEST_LOG if max_weight is None else jnp.minimum(jnp.log(max_weight), LARGEST_LOG)
    weights = jnp.exp(jnp.minimum(last, cap))
    mean_weight = weights.sum() / count
    weight_error = weights.std(where=episodes.is_last) / jnp.sqrt(trials) + _ROUNDING
    excess = jnp.expm1(jnp.minimum(jax.lax.stop_gradient(log_ratios), LARGEST_LOG))
    mean = excess.mean()
    error = jnp.sqrt(jnp.maximum(jnp.mean(excess**2) - mean**2, 0) / len(excess)) + _ROUNDING
    untried = jnp.nanmean(jax.lax.stop_gradient(untried))
    return Cover(ess, 1 + mean, error, mean_weight, weight_error, untried, jnp.array(False))
