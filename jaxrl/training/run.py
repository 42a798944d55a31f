"""Starts or resumes a run, and keeps it going until its end or a signal."""

from __future__ import annotations

import contextlib
import math
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console

from jaxrl.checkpoints import saved_run
from jaxrl.checkpoints.saved_run import Row, Saved
from jaxrl.cli.common import handling
from jaxrl.control import wrapper_specs
from jaxrl.training import folder, records, settings, tasks, teams
from jaxrl.training.overrides import Overrides
from jaxrl.training.trainer import Training


def run(
    out: Path,
    given: Overrides,
    resume: bool,
    overwrite: bool,
    checkpoint_seconds: float,
    console: Console,
) -> tuple[dict[str, Any], int | None]:
    """A summary, and the signal that stopped the run early, if any."""
    if resume and overwrite:
        raise ValueError("--resume goes on with a run, and --overwrite replaces it. Pass one.")
    start, signals = time.monotonic(), list[int]()
    is_new = not (resume and (out / folder.CHECKPOINT).exists())

    def stop_soon(number: int) -> None:
        signals.append(number)
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a second Ctrl-C does not wait

    with contextlib.ExitStack() as stack:
        if not is_new:  # before reading, or its last process might still save a later checkpoint
            stack.enter_context(folder.claim(out, is_new))
        else:
            folder.check_free(out, overwrite)
        saved = _begin(out, given, resume, console) if is_new else _reopen(out, given)
        chosen = saved.settings
        split = teams.split_of(chosen)
        wrappers = wrapper_specs.with_action_repeat((), chosen["action_repeat"])
        env = tasks.load(chosen["task"], wrappers, chosen["engine"], split)
        chosen["engine"] = tasks.unsplit(env).physics.engine  # a later `auto` may choose another
        if split and chosen["multiagent"] is None:
            chosen["multiagent"] = teams.policy_for_each(list(env.action_spec()))
        training = Training(out, env, saved, start)
        if is_new:  # only now, so that a mistake leaves no folder
            stack.enter_context(folder.claim(out, is_new, overwrite))
        stack.enter_context(handling(stop_soon, "SIGINT", "SIGTERM", "SIGHUP"))

        if training.is_done and math.isnan(training.history[-1]["eval_return"]):
            training.evaluate()  # --steps was cut to where the run had stopped
        training.save()
        if "steps" in given or not (out / folder.CONFIG).exists():
            records.write_config(out / folder.CONFIG, chosen)
        title = "{agent} on {task}".format(**chosen)
        stack.callback(records.plot, out / folder.PLOT, title, training.history)
        record = stack.enter_context(records.recording(out, training.history))
        _train(training, record, checkpoint_seconds, lambda: bool(signals), console)

    summary = {name: chosen[name] for name in ("task", "agent", "seed", "engine", "action_repeat")}
    summary |= {"steps": training.steps, "policy": str(out / folder.POLICY)}
    if split:
        summary |= {"split": chosen["split"], "policies": training.policy_ids}
    if not training.is_done:
        return summary, signals[0]
    last = training.history[-1]
    return summary | {
        "return": last["eval_return"],
        "return_standard_error": last["eval_standard_error"],
        "episodes": chosen["eval_episodes"],
        "diverged": sum(row["diverged"] for row in training.history),
        "seconds": last["seconds"],
    }, None


def _begin(out: Path, given: Overrides, resume: bool, console: Console) -> Saved:
    if resume and "task" not in given:
        raise FileNotFoundError(f"There is no run to resume at {out}.")
    if resume:
        console.print(f"There is no run at {out} yet, so it starts.", markup=False, soft_wrap=True)
    return Saved(settings.resolve(given), [], {}, {})


def _reopen(out: Path, given: Overrides) -> Saved:
    saved = saved_run.read(out / folder.CHECKPOINT)
    return saved._replace(settings=settings.resume(saved.settings, given))


def _train(
    training: Training,
    record: Callable[[Row], None],
    checkpoint_seconds: float,
    is_stopped: Callable[[], bool],
    console: Console,
) -> None:
    columns = (
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}"),
    )
    is_hidden = not console.is_terminal
    with progress.Progress(*columns, console=console, transient=True, disable=is_hidden) as bar:
        task = bar.add_task("compiling", total=training.total_steps, completed=training.steps)
        saved_at, latest = time.monotonic(), ""
        while not training.is_done and not is_stopped():
            record(row := training.iterate())
            is_evaluated = not math.isnan(row["eval_return"])
            if is_evaluated or time.monotonic() - saved_at >= checkpoint_seconds:
                training.save()
                saved_at = time.monotonic()
            if is_evaluated:
                line = "{steps:>13,} steps {seconds:6.0f} s   return {eval_return:.1f}"
                console.print(line.format(**row), highlight=False)
            if row["episodes"]:
                latest = f", exploring return {row['episode_return']:.0f}"
            rate = f"{speed:,.0f} steps/s" if (speed := bar.tasks[task].speed) else "training"
            bar.update(task, completed=training.steps, description=rate + latest)
        training.save()
