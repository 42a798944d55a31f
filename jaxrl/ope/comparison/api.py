"""`compare`, and what it returns."""

import functools
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import pandas as pd

from jaxrl._core import files, messages
from jaxrl._core.types import Json, StrPath
from jaxrl.checkpoints import saved_policy
from jaxrl.ope.base import Batch
from jaxrl.ope.comparison import alignment, estimation, inputs, reading, truths
from jaxrl.ope.comparison.decision import Decision
from jaxrl.ope.comparison.summary import summarize
from jaxrl.ope.limits import Range
from jaxrl.ope.mixture import Mixture
from jaxrl.ope.returns import ReturnDistribution
from jaxrl.policies import Policy

_NUMBERS = "v_target", "v_target_low", "v_target_high", "ess", "novelty", "cvar", "truth"
_COLUMNS = "policy", "estimator", *_NUMBERS[:-1], "recommended", "trusted", "verdict", "reasons"


def compare(
    logs: Batch | StrPath,
    policies: inputs.Sources,
    gamma: float = 0.99,
    estimators: estimation.Estimators | None = None,
    *,
    horizon: int | None = None,
    reward_range: Range | None = None,
    behavior: inputs.Behavior = None,
    network: saved_policy.Template = None,
    truth: Mapping[str, float] | StrPath | None = None,
    deterministic: bool = False,
    updates: int | None = None,
    seed: int = 0,
    columns: reading.Columns | None = None,
    labels: reading.Labels | None = None,
    action_repeat: int | None = None,
    action_units: Literal["task", "policy"] | None = None,
    progress: estimation.Progress | None = None,
) -> "Comparison":
    """Estimates each policy's value from logs, judges each estimate, and ranks the policies.

    Args:
      logs: a table or a rollout, of one agent or several, or a path that `read_batch` takes.
      policies: by name, each a `Policy`, the folder of a saved one, a function of an observation,
        its name as in "file.py:name", "uniform", or a `LoggedTarget`. Text and columns may come as
        a list.
      gamma: the discount.
      estimators: some of "is", "wis", "dr", "wdr", "fqe" and "model", which by default all run,
        or classes or functions that make a `ReturnEstimator` of `(policy, gamma)`. A dict names
        them.
      horizon: how many steps a value counts. The default is the longest episode's length.
      reward_range: the least and the most that a step can earn, if the logs may not show them.
      behavior: the policy that made the logs, or a list or `Mixture` of those that did.
      network: the code of your own that saved policies need, as `template` in `load_policy`.
      truth: the true values by name, or a file of `jaxrl evaluate --json`, to score against.
      deterministic: value each policy's mode, and not its samples.
      updates: gradient steps for each network, in place of each model's own number.
      seed: for training and for the bootstrap.
      columns: where a file's columns are, as in `read_batch`.
      labels: the words of a file's text columns, as in `read_batch`.
      action_repeat: how many of the task's steps a row lasts, if the logs do not say.
      action_units: whose units the logged actions are in, if the logs do not say.
      progress: is called with what is being done, how many policies are done, and their number.
        The call may come from another thread.

    Raises:
      ValueError: if the logs cannot tell the value of one of the policies.
    """
    factories, offers = estimation.choose(estimators), saved_policy.as_offers(network)
    saved, loggers = inputs.load(policies, offers), inputs.load_behavior(behavior, offers)
    columns = columns or {}
    declared = alignment.Declared(action_repeat, action_units)
    given = {name: x.policy for name, x in saved.items() if isinstance(x.policy, Policy)}
    check_part = functools.partial(alignment.check_part, given, declared)
    needs = inputs.needs(saved | loggers, horizon)
    batch, notes = reading.read(logs, columns, labels or {}, needs, check_part)
    options = {"deterministic": deterministic, "horizon": horizon, "reward_range": reward_range}
    problem = inputs.prepare(batch, saved, loggers, gamma, options, declared, columns, notes)
    if isinstance(behavior, Mixture) and isinstance(problem.behavior, Mixture):
        problem = problem._replace(behavior=problem.behavior.replace(shares=behavior.shares))
    known = {} if truth is None else truths.read(truth, saved, problem)
    estimates = estimation.run(problem, factories, updates, seed, progress or (lambda *_: None))
    decision = Decision(estimates, problem.logged)
    source = str(logs) if isinstance(logs, str | os.PathLike) else "The batch"
    summary = summarize(problem, estimates, decision, known)
    return Comparison({"logs": source, **summary, "seed": seed}, decision)


class Comparison:
    """The policies' estimates, with their verdicts, the ranking and the decision.

    Attributes:
      decision: in a sentence or two: which is the best, and whether any beats the logging policy.
      table: a DataFrame with a row for each `policy` and `estimator`, best policy first. It has
        `v_target`, `v_target_low`, `v_target_high`, `ess`, `novelty`, the policy's `cvar` at 10%,
        whether the row is the `recommended` one, `trusted`, `verdict`, a list of the verdict's
        `reasons`, and `truth`.
      ranking: the policies' names, by their recommended estimates, best first.
      ranked_by: the name of the estimator that most of those are by.
      winner: the first of `ranking` if it is shown to beat each of the others, or else None.
      beat_logs: the names of those that are shown to beat the logging policy.
      notes: sentences on how the inputs were read, and on the limits of the estimates.
      summary: all of it as JSON's types, in which a number that is not finite is None.
    """

    def __init__(self, summary: Json, decision: Decision) -> None:
        self.summary, self._decision = summary, decision
        self.ranking, self.winner = decision.ranking, decision.winner
        self.beat_logs = decision.beat_logs
        self.decision: str = summary["decision"]
        self.ranked_by: str = summary["ranked_by"]
        self.notes: list[str] = summary["notes"]
        rows = [
            own
            | {"policy": row["policy"], "estimator": name, "truth": row["truth"]}
            | {"recommended": name == row["recommended"], "reasons": own["warnings"]}
            | {"cvar": row["returns"] and row["returns"]["cvar"][0]}
            for row in summary["policies"]
            for name, own in row["estimates"].items()
        ]
        table = pd.DataFrame(rows, columns=[*_COLUMNS, "truth"]).astype(
            dict.fromkeys(_NUMBERS, float)
        )
        self.table = table.fillna({"v_target_low": -math.inf, "v_target_high": math.inf})

    def difference(
        self, first: str, second: str, estimator: str | None = None
    ) -> tuple[float, float, float]:
        """The value of `first` minus that of `second`, and the ends of its 95% interval.

        "logs" names the logging policy. Each is valued by its recommended estimator, unless one is
        named. The interval is paired: both policies are valued on the same resamples.
        """
        if estimator not in (None, *self.summary["estimators"]):
            raise ValueError(messages.unknown("estimator", estimator, self.summary["estimators"]))
        self._check(first, second)
        return self._decision.difference(first, second, estimator)

    def returns(self, policy: str) -> ReturnDistribution:
        """The distribution of a policy's return, or of the "logs". It takes trusted weights."""
        self._check(policy)
        if (distribution := self._decision.distribution(policy)) is None:
            raise ValueError(f"That takes importance weights, and {policy!r} has none to trust.")
        return distribution

    def _check(self, *policies: str) -> None:
        for name in set(policies) - {*self.ranking, inputs.LOGS}:
            raise ValueError(messages.unknown("policy", name, [*self.ranking, inputs.LOGS]))

    def write_report(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Writes an HTML page that needs no other file. Only `overwrite` replaces one."""
        from jaxrl.ope.comparison import report  # which imports Matplotlib and Jinja2

        with files.drafting(Path(path).expanduser(), overwrite) as draft:
            draft.write_text(report.render(self.summary), "utf-8", errors="replace")

    def __repr__(self) -> str:
        return f"Comparison(ranking={self.ranking}, winner={self.winner!r})"
