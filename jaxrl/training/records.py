"""What a run writes for people and their tools. All of it follows from the checkpoint."""

from __future__ import annotations

import contextlib
import csv
import math
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import yaml
from tensorboardX import SummaryWriter

from jaxrl._core import files
from jaxrl.checkpoints.saved_run import Row
from jaxrl.training import folder
from jaxrl.training.settings import Settings


@contextlib.contextmanager
def recording(out: Path, history: Sequence[Row]) -> Iterator[Callable[[Row], None]]:
    """Gives a function that adds a row. Rows from after the checkpoint go, to be redone."""
    for events in (out / folder.TENSORBOARD).glob("events.out.tfevents.*"):
        events.unlink()
    with (
        (out / folder.METRICS).open("w", encoding="utf-8", newline="") as file,
        SummaryWriter(str((out / folder.TENSORBOARD).resolve()), flush_secs=5) as board,
    ):
        table = csv.writer(file)

        def add(row: Row) -> None:
            if not file.tell():
                table.writerow(row)
            known = {name: x for name, x in row.items() if not math.isnan(x)}
            table.writerow(known.get(name, "") for name in row)
            file.flush()
            for name in known.keys() - {"steps"}:
                board.add_scalar(name, row[name], row["steps"])

        for row in history:
            add(row)
        yield add


def write_config(path: Path, settings: Settings) -> None:
    text = yaml.safe_dump(settings, sort_keys=False, default_flow_style=None)
    with files.drafting(path) as draft:
        draft.write_text(
            "# A record. It is read only if it is passed as --config.\n" + text, "utf-8"
        )


def plot(path: Path, title: str, history: Sequence[Row]) -> None:
    from matplotlib.figure import Figure

    def known(name: str, *others: str) -> np.ndarray:
        rows = [row for row in history if not math.isnan(row[name])]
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
