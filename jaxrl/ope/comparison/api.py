"""`compare`, and what it returns."""

import functools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import pandas as pd

from jaxrl._core import files, messages
from jaxrl._core.types import Json, StrPath
from jaxrl.ope.base import Batch
from jaxrl.ope.comparison import alignment, estimation, inputs, reading, verdicts
from jaxrl.policies import Policy

_COLUMNS = "v_target", "v_target_low", "v_target_high", "ess", "novelty", "verdict", "warnings"


def compare(
    logs: Batch | StrPath,
    policies: Mapping[str, Policy | StrPath] | Sequence[StrPath],
    gamma: float = 0.99,
    estimators: estimation.Estimators | None = None,
    *,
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
      policies: by name, each a `Policy` or the folder of a saved one. Or a list of folders.
      gamma: the discount.
      estimators: some of "is", "wis", "dr", "wdr", "fqe" and "model", which by default all run,
        or classes or functions that make a `ReturnEstimator` of `(policy, gamma)`. A dict names
        them.
      truth: the true values by name, or a file of `jaxrl evaluate --json`, to score against.
      deterministic: value each policy's mode, and not its samples.
      updates: gradient steps for each network, in place of each model's own number.
      seed: for training and for the bootstrap.
      columns: where a file's columns are, as in `read_batch`.
      labels: the words of a file's text columns, as in `read_batch`.
      action_repeat: how many of the task's steps a row lasts, if the logs do not say.
      action_units: whose units the logged actions are in, if the logs do not say.
      progress: is called with what is being done, how many policies are done, and their number.

    Raises:
      ValueError: if the logs cannot tell the value of one of the policies.
    """
    factories, saved = estimation.choose(estimators), inputs.load(policies)
    declared, columns = alignment.Declared(action_repeat, action_units), columns or {}
    given = {name: x.policy for name, x in saved.items()}
    check_part = functools.partial(alignment.check_part, given, declared)
    batch, notes = reading.read(logs, columns, labels or {}, check_part)
    problem = inputs.prepare(batch, saved, gamma, deterministic, declared, columns.get("obs", ()))
    known = {} if truth is None else inputs.read_truths(truth, saved, problem)
    estimates = estimation.run(problem, factories, updates, seed, progress or (lambda *_: None))
    summary = verdicts.summarize(problem, estimates, known, notes)
    source = str(logs) if isinstance(logs, str | os.PathLike) else "The batch"
    return Comparison({"logs": source, **summary, "seed": seed}, estimates)


class Comparison:
    """The policies' estimates, with their verdicts and the ranking.

    Attributes:
      table: a DataFrame with a row for each `policy` and `estimator`, best policy first. It has
        `v_target`, `v_target_low`, `v_target_high`, `ess`, `novelty`, `verdict`, a list of the
        verdict's `reasons`, and `truth`.
      ranking: the policies' names, best first.
      ranked_by: the name of the estimator behind `ranking`, `winner` and `difference`.
      winner: the first of `ranking` if it is shown to beat each of the others, or else None.
      notes: sentences on how the inputs were read, and on the limits of the estimates.
      summary: all of it as JSON's types, in which a number that is not finite is None.
    """

    def __init__(self, summary: Json, estimates: estimation.Estimates) -> None:
        self.summary, self._estimates = verdicts.for_json(summary), estimates
        self.ranking: list[str] = [row["policy"] for row in summary["policies"]]
        self.ranked_by: str = summary["ranked_by"]
        self.winner: str | None = summary["winner"]
        self.notes: list[str] = summary["notes"]
        rows = [
            {"policy": row["policy"], "estimator": name, "truth": row["truth"], **own}
            for row in summary["policies"]
            for name, own in row["estimates"].items()
        ]
        table = pd.DataFrame(rows, columns=["policy", "estimator", *_COLUMNS, "truth"])
        self.table = table.rename(columns={"warnings": "reasons"}).astype({"truth": float})

    def difference(
        self, first: str, second: str, estimator: str | None = None
    ) -> tuple[float, float, float]:
        """The value of `first` minus that of `second`, and the ends of its 95% interval.

        "logs" names the logging policy. The estimator is `ranked_by` unless another is named. With
        a bootstrap, the interval is paired: both policies are valued on the same resamples.
        """
        estimator, figures = estimator or self.ranked_by, self._estimates.figures
        if estimator not in self.summary["estimators"]:
            raise ValueError(messages.unknown("estimator", estimator, self.summary["estimators"]))
        for name in {first, second} - figures.keys():
            raise ValueError(messages.unknown("policy", name, [*self.ranking, inputs.LOGS]))
        return verdicts.difference(figures[first][estimator], figures[second][estimator])

    def write_report(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Writes an HTML page that needs no other file. Only `overwrite` replaces one."""
        from jaxrl.ope.comparison import report  # which imports Matplotlib and Jinja2

        with files.drafting(Path(path).expanduser(), overwrite) as draft:
            draft.write_text(report.render(self.summary), "utf-8", errors="replace")

    def __repr__(self) -> str:
        return f"Comparison(ranking={self.ranking}, winner={self.winner!r})"
