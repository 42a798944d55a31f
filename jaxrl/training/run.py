"""A training run, and its iterations."""

from __future__ import annotations

import dataclasses
import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import optax
from jax.typing import ArrayLike

from jaxrl._core import trees
from jaxrl._core.types import EnvLike, PyTree
from jaxrl.agents import Replay
from jaxrl.agents.base import Metrics
from jaxrl.checkpoints.saved_run import Row, SavedRun
from jaxrl.control import foreign, wrapper_specs
from jaxrl.policies import Policy
from jaxrl.training import episodes, evaluation
from jaxrl.training.settings import AnyAgent, Settings

if TYPE_CHECKING:
    import pandas as pd

_ANNEALING = optax.linear_schedule(1.0, 0.0, transition_steps=1)  # of the share that is done


@dataclasses.dataclass(frozen=True, eq=False)
class Run:
    """What `jaxrl.train` gives.

    Attributes:
      policy: the latest, which knows the wrappers that it was trained in.
      settings: all that decided the run, as `config.yaml` has them.
      env: the environment, with any action repeat and split.
      agent: the learner, with its hyperparameters.
      state: the learner's. The next iteration reuses its arrays, so a callback cannot keep them.
      history: each iteration's metrics.
      best: those of the evaluation with the highest return, once there is one.
      best_policy: that evaluation's.
    """

    policy: Policy = dataclasses.field(repr=False)
    settings: Settings
    env: EnvLike = dataclasses.field(repr=False)
    agent: AnyAgent = dataclasses.field(repr=False)
    state: PyTree = dataclasses.field(repr=False)
    history: list[Row] = dataclasses.field(repr=False)
    best: Row | None = dataclasses.field(repr=False, default=None)
    best_policy: Policy | None = dataclasses.field(repr=False, default=None)

    @property
    def metrics(self) -> pd.DataFrame:
        """A row for each iteration: `steps`, `seconds`, and the learner's metrics.

        `eval_return` and `eval_standard_error` are NaN where there was no evaluation.
        """
        import pandas as pd

        return pd.DataFrame(self.history)

    @property
    def steps(self) -> int:
        """The task's own steps so far. An action that is repeated counts each time."""
        return len(self.history) * _stride(self)

    @property
    def total_steps(self) -> int:
        """The setting `steps`, rounded up to a whole iteration."""
        return math.ceil(self.settings["steps"] / _stride(self)) * _stride(self)


def start(saved: SavedRun, env: EnvLike, agent: AnyAgent) -> Run:
    """The run where `saved` left it, which may be before its first iteration."""
    evaluation.check_memory(saved.settings["eval_episodes"], episodes.horizon(env, None))
    key, _ = _keys(saved.settings)
    if saved.history:
        state = saved.restore(jax.eval_shape(lambda: agent.init(env, key)))
    else:
        state = agent.init(env, key)
    if jax.tree_util.all_leaves([state]) or not isinstance(getattr(state, "policy", None), Policy):
        raise TypeError(
            f"The state of {type(agent).__name__} must have a `policy`, a jaxrl.Policy, and be a "
            "pytree such as a NamedTuple or a flax.struct.PyTreeNode."
        )
    state = state if saved.history else _copy(state)
    policy = _copy(state.policy).with_wrappers(wrapper_specs.of(env))
    run = Run(policy, saved.settings, env, agent, state, list(saved.history))
    if (stride := _stride(run)) < 1:
        raise ValueError(f"An iteration must take at least one step, not {stride}.")
    if run.steps > run.total_steps:
        raise ValueError(f"The run has already taken {run.steps:,} steps, more than it is to take.")
    if not saved.history:  # so that a mistake in `step` shows before a folder is made or cleared
        _step.trace(*_step_arguments(run))
    return run


def iterate(run: Run) -> Run:
    """It depends on the settings and the state alone, so a resumed run is the same run.

    Raises `FloatingPointError` if a loss or a weight is no longer finite.
    """
    state, policy, metrics, is_finite = _step(*_step_arguments(run))
    steps, every = run.steps + _stride(run), run.settings["eval_every"]
    if not is_finite:
        raise FloatingPointError(f"A loss or a weight is not finite at step {steps:,}.")
    row: Row = {"steps": steps, "seconds": 0}
    row |= {"eval_return": math.nan, "eval_standard_error": math.nan}
    for name, value in jax.device_get(metrics).items():
        row[f"agent/{name}" if name in row else name] = value.item()
    is_due = steps // every > run.steps // every or steps == run.total_steps
    policy = policy.with_wrappers(wrapper_specs.of(run.env))
    run = dataclasses.replace(run, policy=policy, state=state, history=[*run.history, row])
    return evaluated(run) if is_due else run


def evaluated(run: Run) -> Run:
    """With the return of the policy's mode in its last row, always from the same starts."""
    key, count = _keys(run.settings)[1], run.settings["eval_episodes"]
    policy = jax.device_get(run.policy)  # or every device of a mesh would do all the work
    returns = evaluation.simulate(run.env, policy, key, count)["returns"]
    mean, error = evaluation.mean_and_error(returns)
    last = run.history[-1] | {"eval_return": mean, "eval_standard_error": error}
    run = dataclasses.replace(run, history=[*run.history[:-1], last])
    if run.best and mean < run.best["eval_return"]:
        return run
    return dataclasses.replace(run, best=last, best_policy=run.policy)


def is_evaluated(run: Run) -> bool:
    return not math.isnan(run.history[-1]["eval_return"])


def _stride(run: Run) -> int:
    repeat = wrapper_specs.action_repeat(wrapper_specs.of(run.env))
    return int(run.agent.steps_per_iteration(run.env)) * repeat


def _step_arguments(run: Run) -> tuple[AnyAgent, EnvLike, PyTree, float | None]:
    done = run.steps / run.total_steps if run.settings["anneal"] else None
    return run.agent, evaluation.adopt(run.env), run.state, done


def _keys(settings: Settings) -> jax.Array:
    """For the learner, and for evaluations."""
    return jax.random.split(jax.random.key(settings["seed"]))


def _copy(state: PyTree) -> PyTree:
    """With arrays of its own, which can be donated. A new replay buffer's already are."""

    def copy(x: PyTree) -> PyTree:
        return x if isinstance(x, Replay) else jax.device_put(trees.as_arrays(x), may_alias=False)

    return jax.tree.map(copy, state, is_leaf=lambda x: isinstance(x, Replay))


def _shapes(state: PyTree) -> dict[str, tuple[int, ...]]:
    return {jax.tree_util.keystr(k): jnp.shape(x) for k, x in jax.tree.leaves_with_path(state)}


@jax.jit(donate_argnames="state")  # so that a replay buffer is updated in place
def _step(
    agent: AnyAgent, env: EnvLike, state: PyTree, done: ArrayLike | None
) -> tuple[PyTree, Policy, Metrics, jax.Array]:
    """The state, a copy of its policy, the metrics, and whether losses and weights are finite."""
    agent = agent if done is None else agent.scale_learning_rate(_ANNEALING(done))
    before, (state, metrics) = _shapes(state), agent.step(foreign.original(env), state)
    for name, _ in sorted(before.items() ^ (after := _shapes(state)).items()):
        raise ValueError(  # or the checkpoint would not fit the state of `init`
            f"step must keep the shapes of its state, and changed that of state{name} from "
            f"{before.get(name)} to {after.get(name)}."
        )
    if not isinstance(metrics, dict) or any(map(jnp.ndim, metrics.values())):
        shapes = jax.tree.map(jnp.shape, metrics)
        raise ValueError(
            f"step must give its metrics as a dict of scalars, not of shapes {shapes}."
        )
    losses = [x for name, x in metrics.items() if name.endswith("loss")]
    return state, state.policy, metrics, trees.all_finite((state.policy, losses))
