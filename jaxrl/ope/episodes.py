"""Episodes of any lengths on one axis of rows, so that memory grows with rows alone."""

import functools
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from jaxrl._core.types import PyTree
from jaxrl.batch import SampleBatch, schema
from jaxrl.ope import ordering, segments
from jaxrl.ope.segments import changes


class Episodes(struct.PyTreeNode):
    """A batch's rows arranged episode by episode, each in order. Arrays have the shape [rows].

    Attributes:
      order: for each arranged row, its number in the flattened batch.
      step: how many rows of its episode come before it.
      number: which episode it belongs to, counting from 0.
      horizon: a scalar: how many steps a value counts. By default, the longest episode's.
      trial: where agents share a policy, each has an episode of its own. This then numbers the
        environment's episodes, as only those are independent.
      time: with `trial`, the environment's step.
    """

    order: jax.Array
    step: jax.Array
    number: jax.Array
    horizon: jax.Array
    trial: jax.Array | None = None
    time: jax.Array | None = None

    @classmethod
    def find(cls, batch: SampleBatch, horizon: ArrayLike | None = None) -> Self:
        """Groups rows by `eps_id` or, without it, splits them at each end, and where `t` falls."""
        rows, order, trial, time = batch.flatten(), segments.row_numbers(batch.count), None, None
        if "eps_id" in rows:
            order = ordering.by_id_and_time(rows["eps_id"], rows.get("t", order))
            is_first = changes(rows["eps_id"][order])
            if "t" in rows and getattr(rows.get("agent_index"), "size", 0) == rows.count:
                trial = segments.count(is_first)[1]
                order, is_first = _split_by_agent(rows, order, is_first)
                time = rows["t"][order]
        elif are_marked(batch):
            is_first = (order % batch.shape[-1] == 0) | jnp.roll(ended(batch), 1)
            if "t" in rows:
                is_first |= rows["t"] <= jnp.roll(rows["t"], 1)
        else:
            raise ValueError(
                "The batch does not say where episodes end. It needs one of the columns "
                f"eps_id, t, {', '.join(schema.ENDS)}. If each row is one, pass horizon=1."
            )
        step, number = segments.count(is_first)
        horizon = step.max() + 1 if horizon is None else jnp.asarray(horizon, step.dtype)
        return cls(order, step, number, horizon, trial, time)

    @property
    def is_last(self) -> jax.Array:
        """[rows]: whether the row is its episode's last."""
        return jnp.append(self.step[1:] == 0, True)

    @property
    def count(self) -> jax.Array:
        """The number of episodes."""
        return self.number[-1] + 1

    @property
    def are_shared(self) -> jax.Array:
        """Whether several agents act in any one episode of the environment."""
        return self.trials()[1] < self.count

    def trials(self) -> tuple[jax.Array, jax.Array]:
        """Which of the independent episodes each row belongs to, and how many there are."""
        numbers = self.number if self.trial is None else self.trial
        return numbers, numbers[-1] + 1

    def resample(self, key: jax.Array) -> jax.Array:
        """How often each row comes up, when as many episodes are drawn with replacement."""
        size, (numbers, count) = len(self.step), self.trials()
        picks = jax.random.randint(key, (size,), 0, count)
        return jax.ops.segment_sum((jnp.arange(size) < count).astype(int), picks, size)[numbers]

    def arrange(self, column: jax.Array) -> jax.Array:
        """[rows]: a column of the batch with one number a row, in this order."""
        return column.reshape(-1).at[self.order].get(mode="promise_in_bounds")

    def faults(self, batch: SampleBatch) -> dict[str, jax.Array]:
        """The arranged rows that cannot be the next step of their episode, by cause."""
        follows, has_ended = self.step > 0, jnp.append(False, self.arrange(ended(batch))[:-1])
        advance = jnp.diff(self.arrange(batch["t"]), prepend=0) if "t" in batch else jnp.array(1)
        return {
            "repeats the eps_id and t of another": follows & (advance <= 0),
            "comes after a gap in its episode's t": follows & (advance > 1),
            "shares its eps_id with an episode that has ended": follows & has_ended,
        }

    def cumsum(self, x: jax.Array) -> jax.Array:
        """Running sums that restart with each episode. One episode never affects another's."""
        return segments.cumsum(x, self.step)

    def joint_cumsum(self, x: jax.Array) -> jax.Array:
        """`cumsum`, over every agent's rows of the environment's episode, up to each row's time."""

        def over_agents() -> jax.Array:
            assert self.time is not None
            rows = jnp.arange(len(x))
            trial, time, order = jax.lax.sort((self.trials()[0], self.time, rows), num_keys=2)
            totals = segments.cumsum(x[order], segments.count(changes(trial))[0])
            moments = segments.count(changes(trial) | changes(time))[1]
            return x.at[order].set(totals[jax.ops.segment_max(rows, moments, len(x))[moments]])

        if self.trial is None:
            return self.cumsum(x)
        return jax.lax.cond(self.are_shared, over_agents, lambda: self.cumsum(x))

    def moments_of_sums(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mean and standard deviation, over episodes, of the sum of `x` in each."""
        return self.describe(x, lambda sums, real: (sums.mean(where=real), sums.std(where=real)))

    def describe(self, x: jax.Array, statistic: Callable[[jax.Array, jax.Array], PyTree]) -> PyTree:
        """`statistic(sums, real)` of each episode's sum of `x`. Padding is not `real`."""

        def padded(room: int) -> PyTree:
            sums = jax.ops.segment_sum(x, self.number, room, indices_are_sorted=True)
            return statistic(sums, jnp.arange(room) < self.count)

        return segments.with_room(self.count, len(x), padded)


def are_marked(batch: SampleBatch) -> bool:
    """Whether anything says where the batch's episodes end."""
    return bool(batch.keys() & {"eps_id", "t", *schema.ENDS}) or len(batch.shape) > 1


def ended(batch: SampleBatch) -> jax.Array:
    """Whether the flags end an episode with each row of the flattened batch."""
    return functools.reduce(jnp.logical_or, (flag(batch, name) for name in schema.ENDS))


def flag(batch: SampleBatch, name: str) -> jax.Array:
    """[rows]: a column of flags, which are all false if the batch lacks it."""
    return batch[name].ravel() != 0 if name in batch else jnp.zeros(batch.count, bool)


def _split_by_agent(
    rows: SampleBatch, order: jax.Array, is_first: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`order` and `is_first`, by agent within each `eps_id`, if any agents act at the same time."""

    def by_agent() -> tuple[jax.Array, jax.Array]:
        keys = rows["eps_id"], rows["agent_index"].ravel(), rows["t"]
        ids, agents, _, order = jax.lax.sort((*keys, segments.row_numbers(rows.count)), num_keys=3)
        return order, changes(ids) | changes(agents)

    times = rows["t"][order]
    is_shared = (~is_first & (times <= jnp.roll(times, 1))).any()
    return jax.lax.cond(is_shared, by_agent, lambda: (order, is_first))
