"""All that is shown of a comparison, as JSON's types."""

import collections
import importlib.metadata
import math
from collections.abc import Iterator

import jax
import numpy as np

from jaxrl import ope
from jaxrl._core.types import Json
from jaxrl.ope.comparison import sentences
from jaxrl.ope.comparison.decision import Decision
from jaxrl.ope.comparison.estimation import Estimates
from jaxrl.ope.comparison.inputs import LOGS, Problem

TAIL = 0.1
_PERCENTILES = range(0, 101, 2)
_HIDDEN = "v_target_resamples", "v_behavior_resamples", "reasons"
_GIVEN = "policy", "gamma", "wrappers", "params", "_class"


def summarize(
    problem: Problem, estimates: Estimates, decision: Decision, truths: dict[str, float]
) -> Json:
    """With the policies from the best down. A number that is not finite is None."""
    figures, methods, ranking = estimates.figures, list(estimates.estimators), decision.ranking
    counts = collections.Counter(decision.recommended[name] for name in ranking)
    rows = [
        {
            "policy": name,
            "truth": truths.get(name),
            "recommended": decision.recommended[name],
            "to_first": list(decision.difference(name, ranking[0])),
            "to_logs": list(decision.difference(name, LOGS)),
            "returns": _returns(decision.distribution(name)),
            "estimates": figures[name],
        }
        for name in ranking
    ]
    summary = {
        "decision": sentences.decide(decision),
        "winner": decision.winner,
        "beat_logs": decision.beat_logs,
        "rows": problem.batch.count,
        "episodes": problem.episodes,
        "horizon": problem.horizon,
        "gamma": float(problem.gamma),
        "deterministic": problem.options["deterministic"],
        "v_behavior": next(iter(figures[ranking[0]].values()))["v_behavior"],
        "logged_returns": _returns(decision.distribution(LOGS)),
        "estimators": methods,
        "with_weights": [x for x in methods if decision.has_weights(x)],
        "ranked_by": counts.most_common(1)[0][0],
        "policies": rows,
        "scores": _scores(estimates, truths) or None,
        "notes": list(
            dict.fromkeys([*problem.notes, *estimates.left_out, *_notes(problem, estimates)])
        ),
        "options": {name: _options(x) for name, x in estimates.estimators.items()},
        "versions": {x: _version(x) for x in ("jaxrl", "jax")},
    }
    return _for_json(summary)


def _returns(distribution: ope.ReturnDistribution | None) -> Json:
    if distribution is None or not distribution.weights.any():
        return None
    values = distribution.quantile(np.array(_PERCENTILES) / 100).tolist()
    percentiles = dict(zip(map(str, _PERCENTILES), values, strict=True))
    return {"percentiles": percentiles, "cvar": list(distribution.cvar(TAIL)), "alpha": TAIL}


def _scores(estimates: Estimates, truths: dict[str, float]) -> Json:
    scores = {}
    for method in estimates.estimators if truths else ():
        if all(method in own for own in estimates.figures.values()):
            values = [estimates.figures[name][method]["v_target"] for name in truths]
            scores[method] = jax.tree.map(float, ope.score_ranking(values, [*truths.values()]))
    return scores


def _options(node: object) -> Json:
    """An estimator's or a model's class and settings, without anything learned."""
    if isinstance(node, ope.ReturnEstimator | ope.FittedModel):
        fields = {
            k: _options(x) for k, x in vars(node).items() if k not in _GIVEN and x is not None
        }
        return {"class": type(node).__name__, **fields}
    if isinstance(node, tuple | list):
        return list(map(_options, node))
    return node if isinstance(node, bool | int | float | str) else type(node).__name__


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:  # a clone that is not installed
        return "unknown"


def _notes(problem: Problem, estimates: Estimates) -> Iterator[str]:
    behaviors = [getattr(x, "behavior", None) for x in estimates.estimators.values()]
    if any(isinstance(x, ope.FittedBehavior) for x in behaviors):
        yield (
            "The weights come from a policy that was fitted to the logs, and not from logged "
            "probabilities. That misleads if several policies made the logs, or one that saw more."
        )
    if "diverged" in problem.batch and (count := int(np.count_nonzero(problem.batch["diverged"]))):
        yield f"The simulation diverged in {count:,} of the episodes, which ended there."


def _for_json(value: Json) -> Json:
    """Without resamples, and with None for NaN and infinity. It keeps the order of the keys."""
    if isinstance(value, dict):
        return {name: _for_json(x) for name, x in value.items() if name not in _HIDDEN}
    if isinstance(value, list):
        return list(map(_for_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
