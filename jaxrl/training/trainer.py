"""A run's iterations, evaluations and saves."""

from __future__ import annotations

import math
import time
from pathlib import Path
from typing import Any

import jax

from jaxrl._core import trees
from jaxrl.agents.base import Metrics
from jaxrl.agents.replay import Replay
from jaxrl.checkpoints import save_policy, saved_run
from jaxrl.checkpoints.saved_run import Row, Saved
from jaxrl.training import folder, tasks, teams
from jaxrl.training.settings import make_agent

_LONGEST_EPISODE = 1000  # of the task's steps, in an evaluation


class Training:
    """An iteration depends on the settings and the state alone, so a resumed run is the same run.

    Steps are the task's own: an action that is repeated counts each time.
    """

    def __init__(self, out: Path, env: tasks.Simulation, saved: Saved, start: float) -> None:
        self._out, self._env, self._settings = out, env, saved.settings
        self._agent, self.history = make_agent(saved.settings), saved.history
        self._split = teams.split_of(saved.settings)
        actions = self._agent.num_envs * self._agent.num_steps
        if self._split:
            self._agent = teams.make_agent(saved.settings, self._agent)
            actions = self._agent.steps_per_iteration(env)
        self._stride = actions * saved.settings["action_repeat"]
        self.total_steps = math.ceil(saved.settings["steps"] / self._stride) * self._stride
        if self.steps > self.total_steps:
            raise ValueError(f"The run has already taken {self.steps:,} steps, more than --steps.")
        self._start = start - (self.history[-1]["seconds"] if self.history else 0)
        self._saved_steps = self.steps
        self._eval_steps = math.ceil(_LONGEST_EPISODE / saved.settings["action_repeat"])
        tasks.check_memory(env, saved.settings["eval_episodes"], self._eval_steps)

        key, self._eval_key = jax.random.split(jax.random.key(saved.settings["seed"]))
        if self.history:
            self._state = saved.state(jax.eval_shape(self._agent.init, env, key))
        else:
            self._state = self._agent.init(env, key)

    @property
    def steps(self) -> int:
        return len(self.history) * self._stride

    @property
    def is_done(self) -> bool:
        return self.steps == self.total_steps

    @property
    def policy_ids(self) -> list[str]:
        return list(self._agent.config.policies)

    def iterate(self) -> Row:
        agent, before, every = self._agent, self.steps, self._settings["eval_every"]
        if self._settings["anneal"]:
            name = "_pace" if self._split else "learning_rate"
            agent = agent.replace(**{name: getattr(agent, name) * (1 - before / self.total_steps)})
        self._state, metrics, is_sound = _advance(agent, self._env, self._state)
        steps = before + self._stride
        if not is_sound:
            raise FloatingPointError(
                f"A loss or a weight is not finite at step {steps:,}. The last good checkpoint, of "
                f"step {self._saved_steps:,}, is kept. A new run may need a lower learning_rate."
            )
        row: Row = {"steps": steps, "seconds": 0, "eval_return": math.nan}
        row |= {"eval_standard_error": math.nan}
        row |= {name: x.item() for name, x in jax.device_get(metrics).items()}
        self.history.append(row)
        if steps // every > before // every or self.is_done:
            self.evaluate()
        row["seconds"] = round(time.monotonic() - self._start, 2)
        return row

    def evaluate(self) -> None:
        """The mode's return, always from the same starts. The policy is saved too."""
        settings, policy = self._settings, self._state.policy
        count, row = settings["eval_episodes"], self.history[-1]
        parts = tasks.episodes(
            self._env, policy, self._eval_key, count, self._eval_steps, mode=True
        )
        returns = [x for part in parts for x in tasks.returns(part, 1.0)]
        row["eval_return"], row["eval_standard_error"] = tasks.mean_and_error(returns)
        origin = {"task": settings["task"], "split": self._split}
        for path in (Path(folder.SNAPSHOTS, f"{self.steps:010}"), Path(folder.POLICY)):
            save_policy(self._out / path, policy, **origin, overwrite=True)

    def save(self) -> None:
        state = self._state if self.history else None
        saved_run.write(self._out / folder.CHECKPOINT, self._settings, self.history, state)
        self._saved_steps = self.steps


@jax.jit(donate_argnames="state")  # so that a replay buffer is updated in place
def _advance(agent: Any, env: tasks.Simulation, state: Any) -> tuple[Any, Metrics, jax.Array]:
    """Also whether the losses and all that was learned are finite."""
    state, metrics = agent.step(env, state)
    parts = jax.tree.leaves(state.replace(_carry=None, _key=None), lambda x: isinstance(x, Replay))
    learned = [x for x in parts if not isinstance(x, Replay)]
    return (
        state,
        metrics,
        trees.all_finite((learned, metrics["policy_loss"], metrics["value_loss"])),
    )
