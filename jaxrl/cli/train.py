"""`jaxrl train`."""

from __future__ import annotations

import inspect
import itertools
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxrl._core import sharding
from jaxrl.cli import common, training_progress
from jaxrl.cli.common import AsJson, Overwrite
from jaxrl.training import folder, settings, train, vision
from jaxrl.training.overrides import Override

CONTEXT = {"token_normalize_func": lambda flag: flag.replace("_", "-")}  # so --num_envs works too
_HELP = {
    "agent": "svg, ppo, sac, dagger or, with --split, mappo. By default, the first that fits.",
    "steps": "How many of the task's own steps to take, such as 2e7.",
    "seed": "With the settings, it decides the whole run.",
    "action_repeat": "How many steps each action lasts.",
    "engine": "auto, fused, native, mjx or warp.",
    "anneal": "true or false: whether the learning rate falls linearly to 0.",
    "eval_every": "The steps between evaluations. The default is a tenth of --steps.",
    "eval_episodes": "The episodes of each evaluation.",
    "hidden_sizes": "The widths of the layers, such as 64,64.",
    "critic_sizes": "The same, for the critic.",
    "activation": "tanh or relu.",
    "actor": "cnn, gru, or the factory of a Flax module, as in file.py:name.",
    "critic": "The same, for the critic.",
    "actor_keys": "The keys that the actor sees, such as position,touch. The critic sees all.",
    "sequence_length": "The most steps that a gradient goes back through a memory.",
    "image_size": "The side of each image, in pixels. The default is 64.",
    "camera": "The name or number of a camera of the model. The default is 0.",
    "frame_stack": "How many of the latest images the policy sees. The default is 3.",
    "teacher": "A saved policy for dagger to imitate. Without one, it is trained first.",
    "teacher_steps": "How long that teacher is trained. The default is 20 times --steps.",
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
    pixels: Annotated[
        bool, typer.Option("--pixels", help="Learn from images alone.", rich_help_panel="Images")
    ] = False,
    devices: Annotated[
        int, typer.Option(min=1, help="How many of the host's devices share the environments.")
    ] = 1,
    checkpoint_seconds: Annotated[
        float, typer.Option(min=0, help="How often to save the run, besides at each evaluation.")
    ] = 60,
    as_json: AsJson = False,
    **flags: list[str] | None,
) -> None:
    """Train a policy, as in: jaxrl train walker-walk --out runs/walker.

    Settings override the recipe and --config.
    """
    faults = *common.MISTAKES, FloatingPointError, NotImplementedError
    with common.reporting(*faults), training_progress.showing(resume) as callback:
        given: dict[str, Any] = {"task": task} if task else {}
        given |= {"pixels": Override(True, "--pixels")} if pixels else {}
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
    best = run.best or last
    summary |= {"best_policy": str(out.expanduser() / folder.BEST), "best_steps": best["steps"]}
    summary["best_return"] = best["eval_return"]
    summary["diverged"] = sum(row["diverged"] for row in run.history)
    text = "Return {return:.1f} ± {return_standard_error:.1f} after {steps:,} steps and "
    text = (text + "{seconds:.0f} s. The policy is at {policy}").format_map(summary)
    if best is not last:
        again = "\nThe best, with {best_return:.1f} after {best_steps:,} steps, is at {best_policy}"
        text += again.format_map(summary)
    if "split" in run.settings:
        summary |= {"split": run.settings["split"], "policies": list(run.state.policy.policies)}
        text += f"\nIt holds the policies {', '.join(run.state.policy.policies)}."
    common.show("train", summary, as_json, text)


def _with_a_flag_for_each_setting(signature: inspect.Signature) -> inspect.Signature:
    own = {
        x: settings.hyperparameters(settings.LEARNERS[x]()) for x in ("svg", "ppo", "sac", "dagger")
    }
    panels = dict.fromkeys(settings.RUN, "Settings")
    for name in itertools.chain(*own.values()):
        owners = [x for x in own if name in own[x]]
        panels[name] = "Hyperparameters" + f" of {' and '.join(owners)}" * (owners != list(own))
    parameters = list(signature.parameters.values())[:-1]
    panels |= dict.fromkeys(settings.NETWORKS, "Networks")
    panels |= {x: "Images" for x in vision.SETTINGS | settings.TEACHER if x != "pixels"}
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
