"""A Q model's values of the logged states and actions."""

from collections.abc import Callable
from typing import Protocol

import jax
import jax.numpy as jnp

from jaxrl._core import quick_keys
from jaxrl._core.types import Action, Observation
from jaxrl.ope import blocks, recall, target
from jaxrl.ope.fitted_q import FittedQ
from jaxrl.ope.models import FittedModel
from jaxrl.ope.trajectories import Trajectories
from jaxrl.policies import Policy

_MANY_SAMPLES, _FEW_ROWS = 16, 20_000


class QModel(Protocol):
    """A pytree that values one observation and action."""

    def q(self, observation: Observation, action: Action, steps_left: jax.Array) -> jax.Array:
        """The policy's expected discounted return over `steps_left` steps, this one included."""


def check(model: QModel) -> None:
    kind = type(model).__name__
    if not callable(getattr(model, "q", None)):
        raise TypeError(
            f"q_model needs a method q(observation, action, steps_left), which a {kind} lacks."
        )
    if jax.tree_util.all_leaves([model]):
        raise TypeError(f"q_model must be a pytree. Derive {kind} from flax.struct.PyTreeNode.")


def of_starts(
    model: QModel, policy: Policy, logs: Trajectories, key: jax.Array, num_samples: int | None
) -> jax.Array:
    """[rows]: the value of each episode's first state, and 0 elsewhere."""
    seen = recall.at_starts(policy, logs.batch["obs"])
    at = _evaluator(model, policy, logs, seen, key, num_samples or _MANY_SAMPLES)
    return blocks.where(logs.episodes.step == 0, lambda row: at(row, None)[0])


def of_rows(
    model: QModel, policy: Policy, logs: Trajectories, key: jax.Array, num_samples: int | None
) -> tuple[jax.Array, jax.Array]:
    """[rows] each: the value of the state, and that of the logged action."""
    rows = jnp.arange(len(logs.rewards))
    num_samples = num_samples or (_MANY_SAMPLES if len(rows) <= _FEW_ROWS else 2)
    seen = recall.along(policy, logs.batch["obs"], logs.episodes)
    at = _evaluator(model, policy, logs, seen, key, num_samples)
    v, q = blocks.each(lambda row: at(row, logs.take("actions", row)), rows)
    return v, jnp.where(logs.placeholder | jnp.isneginf(logs.log_weights), v, q)


def _evaluator(
    model: QModel,
    policy: Policy,
    logs: Trajectories,
    seen: Observation,
    key: jax.Array,
    num_samples: int,
) -> Callable[[jax.Array, Action | None], tuple[jax.Array, jax.Array]]:
    """A function of a row's number, which gives V there, and Q of any action (or else V again)."""
    # The same horizon for all: an episode's own length would tell the model how it ends.
    episodes, horizon, key = logs.episodes, logs.episodes.horizon, quick_keys.of(key)

    def at(row: jax.Array, action: Action | None) -> tuple[jax.Array, jax.Array]:
        obs, number = jax.tree.map(lambda x: x[episodes.order[row]], seen), episodes.number[row]
        left = jnp.maximum(horizon - episodes.step[row], 1)

        def q(action: Action) -> jax.Array:
            if isinstance(model, FittedQ):
                return model.q_by_fold(obs, action, left)[number % model.num_folds]
            own = obs if isinstance(model, FittedModel) else recall.plain(obs)
            if (value := jnp.asarray(model.q(own, action, left))).size != 1:
                raise ValueError(f"q must give one number, not an array of shape {value.shape}.")
            return value.reshape(()).astype(float)

        row_key = jax.random.fold_in(key, row)
        v = target.expectation(policy.distribution(obs), q, row_key, num_samples)
        return v, v if action is None else q(action)

    return at
