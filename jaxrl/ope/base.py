"""What every estimator offers, and the checks and results that surround each one's formula."""

import abc
import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import Mesh

from jaxrl._core import sharding, trees
from jaxrl.batch import SampleBatch, schema
from jaxrl.multi_agent.batch import MultiAgentBatch
from jaxrl.ope import action_values, candidates, episodes, recall, trust, weights
from jaxrl.ope.faults import Faults, RowError, nan_if, of_any_batch
from jaxrl.ope.limits import Range
from jaxrl.ope.models import FittedModel, Metrics
from jaxrl.ope.staging import stage
from jaxrl.ope.target import TargetPolicy
from jaxrl.ope.trajectories import Trajectories
from jaxrl.ope.trust import Reason, Results
from jaxrl.policies import Policy

Batch = SampleBatch | MultiAgentBatch

_RANGES = {
    **dict.fromkeys(("gamma", "epsilon_greedy", "confidence"), (0, 1)),
    **dict.fromkeys(("num_action_samples", "num_rollouts", "max_weight"), (1, math.inf)),
    "num_resamples": (0, math.inf),
    "horizon": (1, 10_000_000),
}


class OffPolicyEstimator(trees.Base, abc.ABC):
    """Estimates the expected return of `policy`, discounted by `gamma`.

    Attributes:
      policy: a `Policy`, such as a `LoggedTarget`. `estimate` and `train` also take a function of
        one observation, or "uniform".
      deterministic: evaluate the policy's mode, and not its samples.
      epsilon_greedy: the chance that a discrete action is replaced by a uniformly random one.
    """

    policy: Policy
    gamma: float
    deterministic: bool = struct.field(pytree_node=False, default=False, kw_only=True)
    epsilon_greedy: float | None = struct.field(default=None, kw_only=True)

    @abc.abstractmethod
    def estimate(self, batch: Batch, key: jax.Array | None = None) -> Results:
        """Scalars by name, from a table of rows or a rollout. `v_target` is the estimate."""

    def train(self, batch: Batch, key: jax.Array | None = None) -> tuple[Self, Metrics]:
        """The estimator fitted to `batch`, and metrics. One with no model is unchanged."""
        return self, {}

    @property
    def target_policy(self) -> TargetPolicy:
        """`policy`, with `deterministic` and `epsilon_greedy` applied."""
        epsilon = self.epsilon_greedy
        is_off = isinstance(epsilon, int | float) and not epsilon  # RLlib's default is 0
        return TargetPolicy(self.policy, self.deterministic, None if is_off else epsilon)

    @staticmethod
    def convert_ma_batch_to_sample_batch(batch: Batch) -> SampleBatch:
        """The rows of `default_policy`. A batch with any other policy raises `ValueError`."""
        if not isinstance(batch, MultiAgentBatch):
            return batch
        if (policies := list(batch.policy_batches)) != [schema.DEFAULT_POLICY_ID]:
            raise ValueError(
                f"Off-policy estimation takes a multi-agent batch only if its one policy is "
                f"{schema.DEFAULT_POLICY_ID!r}, and this one has {policies}. To evaluate all the "
                "agents together, use a JointPolicy and its `joint_batch`."
            )
        return batch.policy_batches[schema.DEFAULT_POLICY_ID]

    def check_action_prob_in_batch(self, batch: Batch) -> None:
        """Raises `ValueError` unless the batch says how likely its actions were."""
        if not weights.are_logged(self.convert_ma_batch_to_sample_batch(batch)):
            raise ValueError(
                "Off-policy estimation needs the probability with which each logged action was "
                "taken, but the batch has neither an 'action_logp' nor an 'action_prob' column. "
                "Without them, use ModelBased, DirectMethod, or `behavior=FittedBehavior()`."
            )

    def action_log_likelihood(self, batch: Batch) -> jax.Array:
        """The log-probability that `policy` gives each logged action, with the batch's shape."""
        batch = self.convert_ma_batch_to_sample_batch(batch)
        target = self.replace(policy=candidates.as_policy(self.policy, batch)).target_policy
        rows = dict(batch.flatten())
        if not target.has_memory:
            return jax.vmap(target.log_prob)(rows).reshape(batch.shape)
        found = episodes.Episodes.find(batch)
        error = _find(found.faults(batch) | recall.faults(batch, found), found.order)
        error.throw(batch)
        rows["obs"] = recall.along(target, rows["obs"], found)
        return nan_if(error.failed, jax.vmap(target.log_prob)(rows).reshape(batch.shape))


class ReturnEstimator(OffPolicyEstimator):
    """An estimator that checks its logs and trains its models. A subclass writes `evaluate`.

    Attributes:
      horizon: how many steps the value counts. The default is the longest logged episode's length.
      reward_range: the least and the most that a step can earn, which bound the interval where the
        logs say little. By default, they are inferred from the logged rewards.
      confidence: the chance that the interval is meant to hold the true value.
      num_resamples: of the bootstrap. With 0, the results have no interval.
    """

    horizon: int | None = struct.field(default=None, kw_only=True)
    reward_range: Range | None = struct.field(default=None, kw_only=True)
    confidence: float = struct.field(default=0.95, kw_only=True)
    num_resamples: int = struct.field(pytree_node=False, default=1000, kw_only=True)

    @abc.abstractmethod
    def evaluate(self, logs: Trajectories, key: jax.Array) -> tuple[Results, Faults]:
        """Computes the estimate, in code that `jit` can trace.

        Returns:
          Scalars by name: `v_target` and, for an interval, `v_target_low` and `v_target_high`.
          Then, for each reason to refuse a row, such as "has no reward", a mask [rows].
        """

    def estimate(
        self, batch: Batch, key: jax.Array | None = None, *, resamples: bool = False
    ) -> Results:
        """Estimates the policy's value. Unusable rows raise `ValueError`, or under `jit` give NaN.

        Args:
          batch: the logs, as a table [rows] or a rollout [num_envs, num_steps].
          key: for the bootstrap and any sampled actions. The default is a fixed one.
          resamples: adds the bootstrap's values, `v_target_resamples` and `v_behavior_resamples`
            [num_resamples]. With one batch and key, they are paired across policies.

        Returns:
          Scalars: the estimate `v_target`, its interval `v_target_low` to `v_target_high`, the
          logs' own value `v_behavior`, the deviations `v_target_std` and `v_behavior_std` over
          episodes, `v_delta`, `v_gain`, the effective sample size `ess`, and `trusted`, with the
          `verdict` and the `reasons` that `explain` puts in words.
        """
        self, batch = self.prepare(batch)
        logs, errors = self.arrange(batch)
        for error in errors:
            error.throw(batch)
        results, faults = self.evaluate(logs, jax.random.key(0) if key is None else key)
        results = {k: x for k, x in results.items() if resamples or not k.endswith("_resamples")}
        if faults:
            errors.append(_find(faults, logs.episodes.order))
            errors[-1].throw(batch)
        return _judge(
            results | _behavior(logs.bare()), logs.value_range, [x.failed for x in errors]
        )

    def train(self, batch: Batch, key: jax.Array | None = None) -> tuple[Self, Metrics]:
        """The estimator with each of its `models` fitted afresh to `batch`, and their metrics."""
        metrics: Metrics = {}
        for name, model in self.models().items():
            self, batch = self.prepare(batch)
            model, more = model.train(batch, self.target_policy, self.gamma, key, self.horizon)
            self, metrics = self.replace(**{name: model}), metrics | more
        return self, metrics

    def models(self) -> dict[str, FittedModel]:
        """The fields that hold a `FittedModel`, by name, but for `policy`."""
        return {k: x for k, x in vars(self).items() if isinstance(x, FittedModel) and k != "policy"}

    def check(self, batch: SampleBatch) -> None:
        """Raises for a bad option or a missing column. It runs before any work, outside `jit`."""
        if missing := [name for name in schema.REQUIRED if name not in batch]:
            raise ValueError(f"The batch lacks these columns: {', '.join(missing)}.")
        if not batch.count:
            raise ValueError("The batch has no rows.")
        for name, (low, high) in _RANGES.items():
            value = getattr(self, name, None)
            if not isinstance(value, jax.core.Tracer | None) and not low <= value <= high:
                raise ValueError(f"{name} must be between {low} and {high}, not {value}.")
        if not isinstance(self.horizon, jax.core.Tracer | None) and self.horizon % 1:
            raise ValueError(f"horizon is a whole number of steps, not {self.horizon}.")
        ends = None if trees.is_traced(self.reward_range) else self.reward_range
        if ends is not None and not (np.shape(ends) == (2,) and ends[0] <= ends[1]):
            raise ValueError(f"reward_range is (lowest, highest), not {ends}.")
        if hasattr(self, "q_model"):
            action_values.check(self.q_model)

    def prepare(self, batch: Batch) -> tuple[Self, SampleBatch]:
        """The estimator with a `Policy` for its candidate, and the rows that it reads, checked."""
        self.check(batch := self.convert_ma_batch_to_sample_batch(batch))
        is_one_step = not trees.is_traced(self.horizon) and self.horizon == 1
        if is_one_step and not episodes.are_marked(batch):
            batch = batch.replace(terminateds=jnp.ones(batch.count, bool))
        return self.replace(policy=candidates.as_policy(self.policy, batch)), batch

    def arrange(self, batch: SampleBatch) -> tuple[Trajectories, list[RowError]]:
        """What `evaluate` is given, and the first rows to refuse. Every weight is 1."""
        mesh, options = getattr(self, "mesh", None), (self.gamma, self.horizon, self.reward_range)
        policies = jax.tree.leaves(self, lambda x: isinstance(x, Policy))
        needs_starts = any(isinstance(x, Policy) and x.has_memory for x in policies)
        logs, error = _arrange(batch, *options, mesh=mesh, needs_starts=needs_starts)
        return logs.replace(batch=batch.flatten()), [error]


# The stages are compiled apart, so that all estimators and policies share those that they can.
_find = stage()(RowError.find)


@stage("mesh", "needs_starts")
def _arrange(
    batch: SampleBatch,
    gamma: float,
    horizon: int | None,
    given: Range | None,
    mesh: Mesh | None,
    needs_starts: bool,
) -> tuple[Trajectories, RowError]:
    if mesh is not None:
        scalars = {name: batch[name] for name in schema.SCALARS if name in batch}
        batch = batch.replace(**sharding.replicate(scalars, mesh))
    logs = Trajectories.of(batch, gamma, horizon, given)
    faults = of_any_batch(logs.rewards, logs.batch, logs.episodes)
    if needs_starts:
        faults |= recall.faults(logs.batch, logs.episodes)
    if given is not None:
        faults["has a reward outside reward_range"] = (logs.rewards < given[0]) | (
            logs.rewards > given[1]
        )
    return logs.bare(), RowError.find(faults, logs.episodes.order)


@stage()
def _behavior(logs: Trajectories) -> Results:
    returns = logs.discounted_rewards * jnp.exp(logs.censoring.log_weights)
    mean, deviation = logs.episodes.moments_of_sums(logs.balanced(returns))
    trials = logs.episodes.trials()[1]
    return {"v_behavior": mean, "v_behavior_std": deviation, "episodes": trials}


@stage()
def _judge(results: Results, value_range: jax.Array, failed: list[jax.Array]) -> Results:
    """Adds what follows from the other results, and makes every float NaN if a row is refused."""
    v_delta = results["v_target"] - results["v_behavior"]
    v_gain = 1 + v_delta / jnp.maximum(jnp.abs(results["v_behavior"]), 1e-8)
    results = {"ess": jnp.array(jnp.nan), **results, "v_delta": v_delta, "v_gain": v_gain}
    results = nan_if(jnp.stack(failed).any(), results)
    value, (low, high), count = results["v_target"], value_range, results["episodes"]
    slack = 3 * results.get("v_target_std", 0) / jnp.sqrt(count) + 0.01 * jnp.abs(value)
    conditions = {
        Reason.NOT_FINITE: ~jnp.isfinite(value),
        Reason.OUT_OF_RANGE: (value < low - slack) | (value > high + slack),
        Reason.SAME_REWARDS: jnp.isinf(value_range).all() & (count > 1),
        Reason.FEW_EPISODES: count < trust.LEAST_EPISODES,
    }
    reasons = results.get("reasons", 0) | trust.reasons(conditions)
    reasons = jnp.where(jnp.stack(failed).any(), int(Reason.NOT_FINITE), reasons)
    verdict = jnp.where(reasons, 0, results.get("verdict", trust.VERDICTS.index(trust.MODELLED)))
    return results | {"trusted": reasons == 0, "reasons": reasons, "verdict": verdict}
