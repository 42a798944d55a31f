"""Episodes of any lengths on one axis of rows, so that memory grows with rows alone."""

import functools
from collections.abc import Callable
from typing import Self

import jax
import jax.numpy as jnp
from flax import struct
from jax.scipy.special import xlogy

from jaxrl._core.types import PyTree
from jaxrl.batch import SampleBatch, schema
from jaxrl.ope import segments


class Episodes(struct.PyTreeNode):
    """A batch's rows arranged episode by episode, each in order. All arrays have shape [rows].

    Attributes:
      order: for each arranged row, its number in the flattened batch.
      step: how many rows of its episode come before it.
      number: which episode it belongs to, counting from 0.
      trial: where agents share a policy, each has an episode of its own. This then numbers the
        environment's episodes, as only those are independent.
    """

    order: jax.Array
    step: jax.Array
    number: jax.Array
    trial: jax.Array | None = None

    @classmethod
    def find(cls, batch: SampleBatch) -> Self:
        """Groups rows by `eps_id` or, without it, splits them at each end, and where `t` falls."""
        rows, order = batch.flatten(), segments.row_numbers(batch.count)
        if "eps_id" in rows:
            order = segments.by_id_and_time(rows["eps_id"], rows.get("t", order))
            is_first = _changes(rows["eps_id"][order])
            if "t" in rows and getattr(rows.get("agent_index"), "size", 0) == rows.count:
                order, is_agents_first = _split_by_agent(rows, order, is_first)
                return cls(order, *segments.count(is_agents_first), segments.count(is_first)[1])
        elif rows.keys() & {"t", *schema.ENDS} or len(batch.shape) > 1:
            is_first = (order % batch.shape[-1] == 0) | jnp.roll(_ended(batch), 1)
            if "t" in rows:
                is_first |= rows["t"] <= jnp.roll(rows["t"], 1)
        else:
            raise ValueError(
                "The batch does not say where episodes end. It needs one of the columns "
                f"eps_id, t, {', '.join(schema.ENDS)}."
            )
        return cls(order, *segments.count(is_first))

    @property
    def is_last(self) -> jax.Array:
        """[rows]: whether the row is its episode's last."""
        return jnp.roll(self.step == 0, -1)

    @property
    def count(self) -> jax.Array:
        """The number of episodes."""
        return self.number[-1] + 1

    @property
    def horizon(self) -> jax.Array:
        """The length of the longest episode."""
        return self.step.max() + 1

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
        return column.reshape(-1)[self.order]

    def faults(self, batch: SampleBatch) -> dict[str, jax.Array]:
        """The arranged rows that cannot be the next step of their episode, by cause."""
        before = self.order[jnp.maximum(segments.row_numbers(batch.count), 1) - 1]
        follows, ended, advance = self.step > 0, _ended(batch)[before], jnp.array(1)
        if "t" in batch:
            advance = self.arrange(batch["t"]) - batch["t"].ravel()[before]
        return {
            "repeats the eps_id and t of another": follows & (advance <= 0),
            "comes after a gap in its episode's t": follows & (advance > 1),
            "shares its eps_id with an episode that has ended": follows & ended,
        }

    def cumsum(self, x: jax.Array) -> jax.Array:
        """Running sums that restart with each episode. One episode never affects another's."""
        return segments.cumsum(x, self.step)

    def moments_of_sums(self, x: jax.Array) -> tuple[jax.Array, jax.Array]:
        """The mean and standard deviation, over episodes, of the sum of `x` in each."""
        return self.describe(x, lambda sums, real: (sums.mean(where=real), sums.std(where=real)))

    def describe(self, x: jax.Array, statistic: Callable[[jax.Array, jax.Array], PyTree]) -> PyTree:
        """`statistic(sums, real)` of each episode's sum of `x`. Padding is not `real`."""

        def padded(room: int) -> PyTree:
            sums = jax.ops.segment_sum(x, self.number, room, indices_are_sorted=True)
            return statistic(sums, jnp.arange(room) < self.count)

        return segments.with_room(self.count, len(x), padded)


class Trajectories(struct.PyTreeNode):
    """The logs as a formula takes them. Arrays have the shape [rows], arranged by `episodes`.

    Attributes:
      batch: flat, and in its own order. `take` arranges its columns.
      log_discounts: the log of `gamma ** step`.
      log_weights: the log of the product of the episode's probability ratios so far.
      placeholder: whether the action stands in for one that was not finite.
    """

    batch: SampleBatch
    episodes: Episodes
    rewards: jax.Array
    log_discounts: jax.Array
    log_weights: jax.Array
    placeholder: jax.Array

    @classmethod
    def of(cls, batch: SampleBatch, gamma: float) -> Self:
        """Arranges a table or a rollout, with weights of 1."""
        episodes, zeros = Episodes.find(batch), jnp.zeros(batch.count)
        rewards = episodes.arrange(batch["rewards"].astype(float))
        log_discounts = xlogy(episodes.step, gamma)
        return cls(batch.flatten(), episodes, rewards, log_discounts, zeros, zeros != 0)

    @property
    def discounted_rewards(self) -> jax.Array:
        """[rows]: each episode's sum of these is its return."""
        return self.rewards * jnp.exp(self.log_discounts)

    def take(self, column: str, rows: jax.Array | slice = slice(None)) -> PyTree:
        """A column of the batch, such as "obs", at the arranged `rows`."""
        numbers = self.episodes.order[rows]
        return jax.tree.map(lambda x: x[numbers], self.batch[column])


def _split_by_agent(
    rows: SampleBatch, order: jax.Array, is_first: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """`order` and `is_first`, by agent within each `eps_id`, if any agents act at the same time."""

    def by_agent() -> tuple[jax.Array, jax.Array]:
        keys = rows["eps_id"], rows["agent_index"].ravel(), rows["t"]
        ids, agents, _, order = jax.lax.sort((*keys, segments.row_numbers(rows.count)), num_keys=3)
        return order, _changes(ids) | _changes(agents)

    times = rows["t"][order]
    is_shared = (~is_first & (times <= jnp.roll(times, 1))).any()
    return jax.lax.cond(is_shared, by_agent, lambda: (order, is_first))


def _changes(x: jax.Array) -> jax.Array:
    return jnp.append(True, x[1:] != x[:-1])


def _ended(batch: SampleBatch) -> jax.Array:
    """Whether each row of the flattened batch ends its episode."""
    flags = (batch[name].ravel() != 0 for name in schema.ENDS if name in batch)
    return functools.reduce(jnp.logical_or, flags, jnp.zeros(batch.count, bool))
