"""`jaxrl train`."""

from __future__ import annotations

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from rich import progress
from rich.console import Console

from jaxrl._core import sharding
from jaxrl.cli import common
from jaxrl.cli.common import AsJson, Overwrite
from jaxrl.training import Run, folder, settings, train
from jaxrl.training.overrides import Override

CONTEXT = {"token_normalize_func": lambda flag: flag.replace("_", "-")}  # so --num_envs works too
_HELP = {
    "agent": "ppo, sac or, with --split, mappo. The default is the one tuned for the task.",
    "steps": "How many of the task's own steps to take, such as 2e7.",
    "seed": "With the settings, it decides the whole run.",
    "action_repeat": "How many steps each action lasts.",
    "engine": "auto, fused, native, mjx or warp.",
    "anneal": "true or false: whether the learning rate falls linearly to 0.",
    "eval_every": "The steps between evaluations. The default is a tenth of --steps.",
    "eval_episodes": "The episodes of each evaluation.",
    "hidden_sizes": "The widths of the layers, such as 64,64.",
    "activation": "tanh or relu.",
    "actor": "gru, or the factory of a Flax module, as in file.py:name.",
    "critic": "The same, for the critic.",
    "actor_keys": "The keys that the actor sees, such as position,touch. The critic sees all.",
    "sequence_length": "The most steps that a gradient goes back through a memory.",
    "split": "A preset such as 2x3, or each agent's actuators in YAML.",
    "observation": "What each agent sees: local or full.",
    "multiagent": "RLlib's block of policies and their mapping, in YAML.",
}


def command(
    out: Annotated[Path, typer.Option(help="The run's folder.")],
    task: Annotated[
        str | None,
        typer.Argument(help="A task from `jaxrl list`, or a factory as in file.py:name."),
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A YAML file of settings.")] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Continue the run at --out, or start it if it is new.")
    ] = False,
    overwrite: Overwrite = False,
    devices: Annotated[
        int, typer.Option(min=1, help="How many of the host's devices share the environments.")
    ] = 1,
    checkpoint_seconds: Annotated[
        float, typer.Option(min=0, help="How often to save the run, besides at each evaluation.")
    ] = 60,
    as_json: AsJson = False,
    **flags: list[str] | None,
) -> None:
    """Train a policy, as in: jaxrl train walker-walk --agent ppo --steps 2e7 --out runs/walker.

    Settings override the task's preset and --config.
    """
    faults = *common.MISTAKES, FloatingPointError, NotImplementedError
    with common.reporting(*faults), _showing(resume) as callback:
        given: dict[str, Any] = {"task": task} if task else {}
        for name, values in flags.items():
            flag = f"--{name.removeprefix('_').replace('_', '-')}"
            for value in values or ():
                if (name := name.removeprefix("_")) in given:
                    raise ValueError(f"{flag}: {name} was already given.")
                given[name] = Override(value, flag)
        given |= {
            "resume": resume,
            "overwrite": overwrite,
            "checkpoint_seconds": checkpoint_seconds,
        }
        run = train(out=out, config=config, mesh=sharding.over(devices), callback=callback, **given)

    last = run.history[-1]
    summary = {x: run.settings.get(x) for x in ("task", "agent", "seed", "engine", "action_repeat")}
    summary |= {"steps": run.steps, "policy": str(out.expanduser() / folder.POLICY)}
    summary |= {"return": last["eval_return"], "return_standard_error": last["eval_standard_error"]}
    summary |= {"episodes": run.settings["eval_episodes"], "seconds": last["seconds"]}
    summary["diverged"] = sum(row["diverged"] for row in run.history)
    text = "Return {return:.1f} ± {return_standard_error:.1f} after {steps:,} steps and "
    text = (text + "{seconds:.0f} s. The policy is at {policy}").format_map(summary)
    if "split" in run.settings:
        summary |= {"split": run.settings["split"], "policies": list(run.state.policy.policies)}
        text += f"\nIt holds the policies {', '.join(run.state.policy.policies)}."
    common.show("train", summary, as_json, text)


@contextlib.contextmanager
def _showing(resume: bool) -> Iterator[Callable[[Run], None]]:
    """Gives a callback that prints each evaluation, under a bar if there is a terminal."""
    console, latest = Console(stderr=True, highlight=False), ""
    columns = [
        *progress.Progress.get_default_columns()[1:],
        progress.TextColumn("{task.description}"),
    ]
    bar = progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    )

    def callback(run: Run) -> None:
        nonlocal latest
        if not bar.tasks:
            if resume and not run.steps:
                console.print("There is no run to resume yet, so it starts.")
            bar.add_task("compiling", total=run.total_steps, completed=run.steps)
            return
        row, (task,) = run.history[-1], bar.tasks
        if not math.isnan(row["eval_return"]):
            line = "{steps:>13,} steps {seconds:6.0f} s   return {eval_return:.1f}"
            console.print(line.format_map(row))
        latest = f", exploring return {row['episode_return']:.0f}" if row["episodes"] else latest
        rate = f"{task.speed:,.0f} steps/s" if task.speed else "training"
        bar.update(task.id, completed=run.steps, description=rate + latest)

    try:
        with bar:
            yield callback
    except (KeyboardInterrupt, SystemExit) as stop:
        for note in getattr(stop, "__notes__", ()):
            typer.echo(common.in_flags(note), err=True)
        raise


def _with_a_flag_for_each_setting(signature: inspect.Signature) -> inspect.Signature:
    ppo, sac = (settings.hyperparameters(settings.LEARNERS[x]()) for x in ("ppo", "sac"))
    panels = dict.fromkeys(settings.RUN, "Settings") | {
        name: "Hyperparameters" + " of ppo" * (name not in sac) + " of sac" * (name not in ppo)
        for name in ppo | sac
    }
    parameters = list(signature.parameters.values())[:-1]
    panels |= dict.fromkeys(settings.NETWORKS, "Networks")
    for name, panel in (panels | dict.fromkeys(settings.TEAM, "Several agents")).items():
        flag, text = f"--{name.replace('_', '-')}", _HELP.get(name)
        option = typer.Option(
            flag, metavar="VALUE", help=text, hidden=name == "task", rich_help_panel=panel
        )
        kind = Annotated[list[str] | None, option]
        parameters.append(
            inspect.Parameter(
                f"_{name}", inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind
            )
        )
    return signature.replace(parameters=parameters)


vars(command)["__signature__"] = _with_a_flag_for_each_setting(
    inspect.signature(command, eval_str=True)
)
