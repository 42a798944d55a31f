"""What a run writes in its folder. All of it follows from the checkpoint."""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import math
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml

from jaxrl._core import files
from jaxrl.checkpoints import load_policy, save_policy, saved_run
from jaxrl.checkpoints.saved_run import Row
from jaxrl.training import assembly, folder
from jaxrl.training.run import Run, is_evaluated


class Recorder(contextlib.ExitStack):
    """Keeps a run's folder up to date, and draws its curve on leaving.

    Attributes:
      steps: those of the last checkpoint.
    """

    def __init__(self, out: Path, own: dict[str, str], checkpoint_seconds: float) -> None:
        super().__init__()
        self._out, self._own, self._interval = out, own, checkpoint_seconds
        self._rows: list[Row] = []
        self.steps, self._saved_at = -1, -math.inf

    def begin(self, run: Run) -> None:
        """Metrics from after the checkpoint go, to be redone."""
        from tensorboardX import SummaryWriter

        out = self._out
        self.save(run)
        _write_config(out / folder.CONFIG, run)
        title = "{} on {}".format(run.settings["agent"], run.settings["task"] or "your environment")
        self.callback(_plot, out / folder.PLOT, title, self._rows)
        for events in (out / folder.TENSORBOARD).glob("events.out.tfevents.*"):
            events.unlink()
        board = SummaryWriter(str((out / folder.TENSORBOARD).resolve()), flush_secs=5)
        self._board = self.enter_context(board)
        self._file = self.enter_context((out / folder.METRICS).open("w", -1, "utf-8", newline=""))
        for row in run.history:
            self._write(row)

    def add(self, run: Run) -> None:
        """Records the latest iteration."""
        self._write(run.history[-1])
        if is_evaluated(run) or time.monotonic() - self._saved_at >= self._interval:
            self.save(run)

    def save(self, run: Run) -> None:
        """Writes the checkpoint, and before it the policies after an evaluation."""
        if run.steps == self.steps:
            return
        if run.history and is_evaluated(run):
            origin = {"task": run.settings["task"], "split": assembly.split_of(run.settings)}
            for path in (folder.snapshot(self._out, run.steps), self._out / folder.POLICY):
                save_policy(path, run.policy, **origin, overwrite=True)
            if run.best_policy is not None:
                save_policy(self._out / folder.BEST, run.best_policy, **origin, overwrite=True)
        best_steps = run.best["steps"] if run.best else 0
        saved = saved_run.SavedRun(run.settings, self._own, run.history, best_steps=best_steps)
        saved_run.write(self._out / folder.CHECKPOINT, saved, run.state if run.history else None)
        self.steps, self._saved_at = run.steps, time.monotonic()

    def _write(self, row: Row) -> None:
        table, known = csv.writer(self._file), {k: x for k, x in row.items() if not math.isnan(x)}
        if not self._rows:
            table.writerow(row)
        table.writerow(known.get(name, "") for name in row)
        self._file.flush()
        for name in known.keys() - {"steps"}:
            self._board.add_scalar(name, row[name], row["steps"])
        self._rows.append(row)


def with_best(run: Run, out: Path, best_steps: float | None) -> Run:
    """A resumed run, with the best of its evaluated policies that are still in `out`."""
    if best_steps is None and (out / folder.BEST).exists():
        raise FileExistsError(
            f"The run would replace {out / folder.BEST}, which it did not write. Rename that."
        )
    evaluated = [row for row in run.history if not math.isnan(row["eval_return"])]
    for row in sorted(evaluated, key=lambda row: (row["eval_return"], row["steps"]), reverse=True):
        paths = [folder.snapshot(out, row["steps"])] + [out / folder.BEST] * (
            row["steps"] == best_steps
        )
        for path in filter(Path.exists, paths):
            return dataclasses.replace(run, best=row, best_policy=load_policy(path, run.policy))
    if run.history and is_evaluated(run):
        return dataclasses.replace(run, best=run.history[-1], best_policy=run.policy)
    return run


def _write_config(path: Path, run: Run) -> None:
    """Unless the file has this run's length already: it may hold the user's comments."""
    settings = {name: x for name, x in run.settings.items() if x not in (None, "")}
    is_flat = not any(isinstance(x, list | dict) for x in settings.values())  # would be one line
    text = yaml.safe_dump(settings, sort_keys=False, default_flow_style=False if is_flat else None)
    if not path.exists() or f"\nsteps: {settings['steps']}\n" not in path.read_text("utf-8"):
        with files.drafting(path) as draft:
            draft.write_text(f"# A record. It is read only if passed as a config.\n{text}", "utf-8")


def _plot(path: Path, title: str, history: Sequence[Row]) -> None:
    from matplotlib.figure import Figure

    def known(name: str, *others: str) -> np.ndarray:
        rows = [row for row in history if not math.isnan(row.get(name, math.nan))]
        return np.array([[row[x] for row in rows] for x in ("steps", name, *others)])

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.plot(*known("episode_return"), color="0.6", linewidth=1, label="in training, exploring")
    steps, means, errors = known("eval_return", "eval_standard_error")
    axes.errorbar(steps, means, 2 * errors, marker="o", label="the mode, ± 2 standard errors")
    axes.set(title=title, xlabel="steps", ylabel="return")
    axes.legend()
    with files.drafting(path) as draft:
        figure.savefig(draft, dpi=120)
