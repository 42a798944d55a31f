"""Which estimators can value which policy. One that cannot is left out, with the reason."""

import collections

import jax
import numpy as np

from jaxrl import ope
from jaxrl.distributions import SquashedNormal
from jaxrl.ope import behavior, dynamics, features, fitted_q
from jaxrl.ope.comparison.inputs import Problem
from jaxrl.policies.base import first_distribution

Plan = dict[str, dict[str, ope.ReturnEstimator]]
"""By policy, and then by the estimator's name."""

_DENSE = dynamics.DynamicsEnsemble, fitted_q.FittedQ, behavior.FittedBehavior


def plan(wanted: Plan, problem: Problem) -> tuple[Plan, list[str]]:
    """What can run, and sentences on what cannot. Raises if that leaves a policy with nothing."""
    kept: Plan = {name: {} for name in wanted}
    subjects = collections.defaultdict(list)
    for name, estimators in wanted.items():
        causes = collections.defaultdict(list)
        for method, estimator in estimators.items():
            estimator.check(problem.batch)
            if cause := _why_not(estimator, problem):
                causes[cause].append(method)
            else:
                kept[name][method] = estimator
        if not kept[name]:
            raise ValueError(f"No estimator can value {name!r}. {' '.join(causes)}")
        for cause, methods in causes.items():
            subjects[cause, ", ".join(methods)].append(name)
    notes = []
    for (cause, listed), names in subjects.items():
        whom = "" if len(names) == len(wanted) else f" for {', '.join(names)}"
        notes.append(f"Left out {listed}{whom}. {cause}")
    return kept, notes


def _why_not(estimator: ope.ReturnEstimator, problem: Problem) -> str | None:
    batch, has_weights = problem.batch, isinstance(estimator, ope.ImportanceEstimator)
    if isinstance(estimator.policy, ope.LoggedTarget):
        if "action_logp" not in batch and problem.behavior is None:
            return "A column of probabilities needs the logs' own, to divide by."
        if not has_weights or hasattr(estimator, "q_model"):
            return "A column of probabilities serves only is and wis, as it shows no other actions."
    untrained = [x for x in estimator.models().values() if x.params is None]
    if problem.is_blind and untrained:
        return "A model needs observations. Name their columns, as in --column obs=x,v."
    if any(isinstance(x, _DENSE) for x in untrained) and (cause := features.why_not(batch["obs"])):
        return cause
    if not has_weights:
        if problem.independent < problem.episodes:
            return (
                "Several agents share the logged policy, and a model of one would take the others "
                "to act as logged. Use an estimator with weights, or a JointPolicy."
            )
        is_simulated = isinstance(estimator, ope.ModelBased) and problem.longest > 1
        return dynamics.why_not(batch["obs"]) if is_simulated else None
    if not estimator.target_policy.has_log_prob(batch["obs"]):
        return (
            "A deterministic policy never repeats a logged continuous action, so it has no "
            'weights. Use --estimator model or fqe (estimators=["model", "fqe"]).'
        )
    logger = getattr(estimator, "behavior", None)
    if isinstance(logger, ope.FittedBehavior) and logger.params is None:
        return _why_not_fitted(problem)
    return None


def _why_not_fitted(problem: Problem) -> str | None:
    """One fit serves all the policies, so it must suit each."""
    obs, start = jax.tree.map(lambda x: x[0], problem.batch["obs"]), "The logs lack probabilities"
    for name, policy in problem.policies.items():
        if isinstance(policy, ope.LoggedTarget):
            continue
        if not behavior.can_fit(like := first_distribution(policy, obs)):
            return f"{start}, and no {type(like).__name__} distribution can be fitted to them."
        actions = np.asarray(problem.batch["actions"]).reshape(problem.batch.count, -1)
        low, high = (like.low, like.high) if isinstance(like, SquashedNormal) else (-np.inf, np.inf)
        if np.any((actions < np.ravel(low)) | (actions > np.ravel(high))):
            return f"{start}, and no policy like {name} fits them: their actions pass its bounds."
    return None
