"""Importance weights, which stay in log space."""

import abc
import collections

import jax
import jax.numpy as jnp
from flax import struct
from jax.sharding import Mesh

from jaxrl._core import sharding
from jaxrl._core.types import PyTree
from jaxrl.batch import SampleBatch, schema
from jaxrl.ope import blocks, bootstrap, target
from jaxrl.ope.base import Results, ReturnEstimator
from jaxrl.ope.episodes import Trajectories
from jaxrl.ope.faults import Faults
from jaxrl.ope.weighted_sum import WeightedSum
from jaxrl.policies import Policy


class ImportanceEstimator(ReturnEstimator):
    """An estimator with importance weights and a bootstrap. A subclass writes `formula`.

    Attributes:
      max_weight: a cap on each product of ratios, which trades variance for bias.
      behavior: the policy that made the logs, or a `FittedBehavior`. Its probabilities are used,
        and not any that were logged.
      mesh: shards the rows over its devices for the policies' probabilities. Observations stay
        where they are, and each device gets a few numbers for every row.
    """

    max_weight: float | None = struct.field(default=None, kw_only=True)
    behavior: Policy | None = struct.field(default=None, kw_only=True)
    mesh: Mesh | None = struct.field(pytree_node=False, default=None, kw_only=True)

    @abc.abstractmethod
    def formula(self, logs: Trajectories, key: jax.Array) -> WeightedSum:
        """The terms of the estimate, under `jit`. `logs.log_weights` holds the weights."""

    def evaluate(self, logs: Trajectories, key: jax.Array) -> tuple[Results, Faults]:
        if self.max_weight is not None:
            logs = logs.replace(log_weights=jnp.minimum(logs.log_weights, jnp.log(self.max_weight)))
        formula_key, key = jax.random.split(key)
        terms = self.formula(logs, formula_key)
        results = bootstrap.estimate(terms, logs, key, self.confidence, self.num_resamples)
        return results, terms.faults

    def check(self, batch: SampleBatch) -> None:
        if self.behavior is None:
            self.check_action_prob_in_batch(batch)
        elif not isinstance(self.behavior, Policy):
            raise TypeError(
                f"behavior must be a Policy, such as FittedBehavior(), not {self.behavior}."
            )
        sharding.check(self.mesh)
        super().check(batch)

    def arrange(self, batch: SampleBatch) -> tuple[Trajectories, Faults]:
        """What `formula` is given, with its importance weights, and any rows to refuse."""
        if self.mesh is not None:
            scalars = {name: batch[name] for name in schema.SCALARS if name in batch}
            batch = batch.replace(**sharding.replicate(scalars, self.mesh))
        logs = Trajectories.of(batch, self.gamma)
        flat, episodes = dict(logs.batch), logs.episodes
        if self.mesh is None:
            log_ratios, placeholder, faults = blocks.each(
                lambda row: self._log_ratio(jax.tree.map(lambda x: x[row], flat)), episodes.order
            )
        else:
            found = sharding.gathered(lambda x: blocks.each(self._log_ratio, x), flat, self.mesh)
            log_ratios, placeholder, faults = jax.tree.map(episodes.arrange, found)
        log_weights = episodes.cumsum(log_ratios)
        return logs.replace(log_weights=log_weights, placeholder=placeholder), faults

    def _log_ratio(self, row: dict[str, PyTree]) -> tuple[jax.Array, jax.Array, Faults]:
        """Also whether the row's action is a placeholder."""
        distribution = self.target_policy.distribution(row["obs"])
        logged, faults = self._logged(row)
        log_ratio = distribution.log_prob(row["actions"]) - logged
        placeholder = (row.get("diverged", 0) != 0) & ((logged == 0) | jnp.isnan(log_ratio))
        log_ratio = jnp.where(placeholder, 0, log_ratio)
        faults = {target.NO_CHOICE: ~target.allows(distribution, row["actions"])} | faults
        faults["is given a probability of NaN by the policy"] = jnp.isnan(log_ratio)
        return log_ratio, placeholder, collections.OrderedDict(faults)  # JAX would sort a dict

    def _logged(self, row: dict[str, PyTree]) -> tuple[jax.Array, Faults]:
        """The log-probability with which the action was taken."""
        if self.behavior is not None:
            logged = self.behavior.distribution(row["obs"]).log_prob(row["actions"])
            return logged, {"has an action that `behavior` never takes": ~jnp.isfinite(logged)}
        logged = row["action_logp"] if "action_logp" in row else jnp.log(row["action_prob"])
        usable = jnp.isfinite(logged)
        faults = {"has a probability that is not positive, or that needs action_logp": ~usable}
        if "action_prob" in row and "action_logp" in row:
            tolerances = schema.PROBABILITY_TOLERANCES
            agrees = jnp.isclose(row["action_prob"], jnp.exp(logged), *tolerances)
            faults["has an action_prob that contradicts its action_logp"] = usable & ~agrees
        return logged, faults
