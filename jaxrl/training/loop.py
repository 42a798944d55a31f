"""`jaxrl.train`: starts or resumes a run, and keeps it going until its end or a signal."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from jax.sharding import Mesh

from jaxrl._core import importing, sharding, signals
from jaxrl._core.types import EnvLike, StrPath
from jaxrl.agents import Agent
from jaxrl.checkpoints import saved_run
from jaxrl.checkpoints.saved_run import SavedRun
from jaxrl.training import (
    assembly,
    evaluation,
    folder,
    overrides,
    own_code,
    records,
    tasks,
    teaching,
)
from jaxrl.training import run as running
from jaxrl.training import settings as resolving
from jaxrl.training.overrides import Override, Overrides
from jaxrl.training.run import Run
from jaxrl.training.settings import AnyAgent


def train(
    task: str | EnvLike | None = None,
    out: StrPath | None = None,
    agent: str | AnyAgent | type[AnyAgent] | None = None,
    steps: float | None = None,
    seed: int | None = None,
    resume: bool = False,
    *,
    overwrite: bool = False,
    config: StrPath | None = None,
    mesh: Mesh | None = None,
    checkpoint_seconds: float = 60,
    callback: Callable[[Run], object] | None = None,
    **settings: object,
) -> Run:
    """Trains a policy, from a recipe, with evaluations and checkpoints. It prints nothing.

    Args:
      task: a name such as "cartpole-swingup", any environment, or its "file.py:factory".
      out: the run's folder. Without one, nothing is written.
      agent: "svg", "ppo", "sac", "dagger", "mappo", or an `Agent`, which keeps its hyperparameters.
        Its class takes those of its recipe and presets. The default is the first of those names
        that can do the task, and has every setting that is given; for images, it is "dagger".
      steps: the task's own, so a repeated action counts each time. The default is the recipe's.
      seed: with the settings, it decides every bit of the run. The default is 0.
      resume: whether to go on with the run at `out`, if there is one. Only `steps` may change.
      overwrite: whether to replace the run at `out`.
      config: a YAML file of settings, which override the recipe.
      mesh: divides the environments among its devices. It is no setting, so it may change when a
        run is resumed.
      checkpoint_seconds: how often to save the run, besides at each evaluation.
      callback: is given the run before its first iteration, and after each. A teacher's run too.
      **settings: override the recipe and `config`: `action_repeat`, `engine`, `anneal`,
        `eval_every`, `eval_episodes`, `split`, `observation`, `multiagent`, `actor`, `critic`,
        `actor_keys`, `pixels`, `image_size`, `camera`, `frame_stack`, `teacher`, `teacher_steps`,
        and the agent's hyperparameters.

    Returns:
      The run, with its `policy` and `metrics`.

    Raises:
      FloatingPointError: if a loss or a weight is no longer finite. The last checkpoint is kept.
      KeyboardInterrupt: on Ctrl-C, once the iteration under way is saved.
    """
    begun, out = time.monotonic(), None if out is None else Path(out).expanduser()
    if resume and overwrite:
        raise ValueError(
            "resume=True goes on with a run, and overwrite=True replaces it. Pass one."
        )
    if resume and out is None:
        raise ValueError("resume=True needs `out`, the folder of the run.")
    env, task = (None, task) if isinstance(task, str | Override | None) else (task, None)
    own, agent = (None, agent) if isinstance(agent, str | Override | None) else (agent, None)
    _check_own(env, own)
    given = overrides.of_file(Path(config).expanduser()) if config else {}
    given = {k: x for k, x in given.items() if {"task": env, "agent": own}.get(k) is None}
    for name, x in (
        {"task": task, "agent": agent, "steps": steps, "seed": seed} | settings
    ).items():
        if x is not None:
            given[name] = x if isinstance(x, Override) else Override(x, f"{name}=")
    given, found = own_code.gather(given)
    env = found.get("task", env)
    _check_mesh(
        mesh or getattr(own and resolving.single(resolving.instance(own)), "mesh", None), out
    )

    with contextlib.ExitStack() as stack:
        is_new = not (resume and out and (out / folder.CHECKPOINT).exists())
        if out and not is_new:
            stack.enter_context(folder.claim(out))  # first, or its last process might still save
            saved = _reopen(out, given, env, own, found)
        else:
            if out:
                folder.check_free(out, overwrite)
            if "task" not in given and env is None:
                raise ValueError(
                    f"There is no run to resume at {out}." if resume else "Name a task to train on."
                )
            bare = _load(given) if env is None else env
            given = teaching.with_repeat(given, own, bare)
            chosen = resolving.resolve(given, bare, own, found.get("actor"))
            saved, env = SavedRun(chosen, _describe(chosen, env, own, found)), bare
        fields = own_code.modules(saved.settings, found) | ({"mesh": mesh} if mesh else {})
        chosen, env, learner = assembly.assemble(saved.settings, env, own, fields)
        if needs_teacher := teaching.is_needed(learner):
            replaces = bool(overwrite and out and (out / folder.CHECKPOINT).exists())
            if out and is_new:
                folder.check_teacher_free(out, replaces)
            teacher = teaching.at_hand(chosen, env, None if is_new else out)
            learner = learner.replace(teacher=teacher)
        run = running.start(saved._replace(settings=chosen), env, learner)
        run = records.with_best(run, out, saved.best_steps) if out and not is_new else run
        if run.history and run.steps == run.total_steps and not running.is_evaluated(run):
            run = running.evaluated(run)  # `steps` was cut to where the run had stopped
        recorder = None
        if out:
            if is_new:  # only now, so that a mistake leaves no folder
                stack.enter_context(folder.claim(out, is_new, overwrite))
            recorder = stack.enter_context(records.Recorder(out, saved.own, checkpoint_seconds))
        if needs_teacher and run.steps < run.total_steps:
            if recorder:  # so that a run that is stopped in its teacher's can be resumed
                recorder.save(run)
            options = {"resume": not is_new, "overwrite": replaces, "mesh": mesh}
            run = teaching.provide(run, out, train, callback=callback, **options)
        return _keep_going(run, recorder, callback or (lambda run: None), begun)


def _load(given: Overrides) -> EnvLike:
    words = {k: overrides.convert(k, x, str) for k, x in given.items() if k in ("task", "engine")}
    return tasks.load(**words)


def _check_own(env: EnvLike | None, agent: object) -> None:
    if env is not None:
        evaluation.adopt(env)
    if agent is not None and not issubclass(
        agent if isinstance(agent, type) else type(agent), Agent
    ):
        raise TypeError(f"agent must be a name or a jaxrl.agents.Agent, not {agent!r}.")


def _check_mesh(mesh: Mesh | None, out: Path | None) -> None:
    sharding.check(mesh)
    if mesh is not None and mesh.is_multi_process and out is not None:
        raise ValueError(
            "One host cannot save a run whose mesh spans several. Leave `out` out, and save the "
            "policy in a callback."
        )


def _describe(
    settings: resolving.Settings,
    env: EnvLike | None,
    agent: AnyAgent | type[AnyAgent] | None,
    found: Mapping[str, object],
) -> dict[str, str]:
    learner = agent and resolving.configure(resolving.instance(agent), settings)
    parts = {
        "env": env,
        "agent": learner,
        "actor": found.get("actor"),
        "critic": found.get("critic"),
    }
    return {k: x for part in parts.items() for k, x in assembly.describe(*part).items()}


def _reopen(
    out: Path,
    given: Overrides,
    env: EnvLike | None,
    agent: AnyAgent | type[AnyAgent] | None,
    found: Mapping[str, object],
) -> SavedRun:
    saved = saved_run.read(out / folder.CHECKPOINT)
    if env is not None and (task := saved.settings["task"]) and not importing.is_name(task):
        raise ValueError(f"The run has the task {task!r}. Resume it by that name.")
    chosen = resolving.resume(saved.settings, given, agent)
    for name, value in _describe(chosen, env, agent, found).items():
        if (before := saved.own.get(name, value)) != value:
            raise ValueError(f"The run has {name} {before}, and cannot be resumed with {value}.")
    return saved._replace(settings=chosen)


def _keep_going(
    run: Run, recorder: records.Recorder | None, callback: Callable[[Run], object], begun: float
) -> Run:
    begun -= run.history[-1]["seconds"] if run.history else 0
    with signals.deferred(is_wanted=recorder is not None) as deferral:
        if recorder:
            recorder.begin(run)
        callback(run)
        while run.steps < run.total_steps and not deferral.received:
            try:
                run = running.iterate(run)
            except FloatingPointError as error:
                kept = (
                    recorder and f"The last good checkpoint, of step {recorder.steps:,}, is kept. "
                )
                advice = f"{kept or ''}A new run may need a lower learning_rate."
                raise FloatingPointError(f"{error} {advice}") from None
            run.history[-1]["seconds"] = round(time.monotonic() - begun, 2)
            if recorder:
                recorder.add(run)
            callback(run)
        if recorder:
            recorder.save(run)
        deferral.note = f"Saved at step {run.steps:,}. To go on, add resume=True."
    return run
