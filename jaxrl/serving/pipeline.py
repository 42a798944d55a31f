"""The way from rows of data to actions, which predicting, streaming and exporting share."""

import contextlib
import dataclasses
from collections.abc import Callable, Hashable, Iterable, Sequence

import jax

from jaxrl._core.types import Memory, Observation, Preprocessor, Tabular
from jaxrl.control import wrapper_specs
from jaxrl.inputs import containers, matching
from jaxrl.inputs.columns import Columns
from jaxrl.inputs.signature import Signature
from jaxrl.policies import Policy
from jaxrl.preprocessors import SelectColumns, chains
from jaxrl.serving import blocks, remembering, stacking
from jaxrl.tables.errors import RowError


def steps_of(preprocessor: Preprocessor) -> list[chains.Step]:
    """A function of the user's own has none: it runs on the data, before columns are read."""
    return [] if callable(preprocessor) else chains.steps_of(preprocessor)


@dataclasses.dataclass(frozen=True)
class Past:
    """What the rows of a table leave behind for those that follow."""

    frames: stacking.History = dataclasses.field(default_factory=stacking.History)
    memory: remembering.History = dataclasses.field(default_factory=remembering.History)


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """`policy` acts in the units that are served, and observes `signature`, if that is known."""

    policy: Policy
    preprocessor: Preprocessor
    signature: Signature | None

    def predict(
        self,
        rows: containers.Container,
        key: jax.Array | None,
        with_log_prob: bool,
        keep: Iterable[Hashable],
        first_row: int = 0,
        past: Past | None = None,
        memory: Memory = None,
    ) -> tuple[Tabular, Memory]:
        """`RLPredictor.predict` and the next memory, for rows that follow `first_row` others."""
        if key is not None and not hasattr(key, "dtype"):
            raise TypeError(f"key must be a JAX key, such as jax.random.key(0), not {key!r}.")
        kept, source = rows.positions(keep), self._prepare(rows)
        spare = kept if source is rows else ()
        signature = self.signature or self._guess(source, spare)

        def observe(start: int, stop: int, signature: Signature = signature) -> Observation:
            columns = source.columns(start, stop, spare)
            if not columns and not rows.size and signature.size is not None:
                return signature.assemble(signature.zeros(0))
            return self.observe(columns, signature)

        try:
            past = past or Past()
            read = self._stacking(observe, rows, signature, past.frames)
            read = remembering.reader(self.policy, read, rows, memory, past.memory)
            width = signature.size or sum(x.size for x in jax.tree.leaves(observe(0, 1)))
            outputs = blocks.run(self.policy, read, rows.size, width, key, first_row, with_log_prob)
        except RowError as error:
            raise ValueError(f"{rows.place(error.row)}: {error.cause}") from None
        memory = outputs.pop("memory")
        return rows.result(outputs, kept), memory

    def _stacking(
        self,
        observe: Callable[..., Observation],
        rows: containers.Container,
        signature: Signature,
        history: stacking.History,
    ) -> Callable[[int, int], Observation]:
        """`observe` or, if the policy takes stacks and a row holds none, one that makes them."""
        wrappers = self.policy.wrappers
        if not (shape := wrapper_specs.stack_shape(wrappers)):
            return observe
        single = stacking.unstacked(signature, len(shape))

        def fits(signature: Signature) -> bool:
            with contextlib.suppress(ValueError):
                return observe(0, 1, signature) is not None
            return False

        if fits(signature) or not fits(single):
            return observe
        lags = wrapper_specs.stack_lags(wrappers)
        if not (header := stacking.step_column(rows.columns(0, 0))):
            raise ValueError(
                f"The policy was trained under stack_observations, and observes {signature}. Each "
                "row holds one observation. Give each its whole stack, oldest first, or add the "
                "column t, the step within the episode."
            )

        def stacked(start: int, stop: int) -> Observation:
            t = rows.columns(start, stop)[header].read()
            return history.push(observe(start, stop, single), t, lags)

        return stacked

    def _prepare(self, rows: containers.Container) -> containers.Container:
        """Applies a preprocessor of the user's own."""
        if not callable(self.preprocessor):
            return rows
        prepared = containers.wrap(self.preprocessor(rows.data))
        if prepared.size != rows.size:
            raise ValueError(f"The preprocessor made {prepared.size} rows of {rows.size}.")
        if rows.is_reordered_in(prepared):
            raise ValueError("The preprocessor changed the order of the rows.")
        return prepared

    def observe(self, columns: Columns, signature: Signature) -> Observation:
        """The policy's observations [rows, ...], after the preprocessor's steps."""
        for step in steps_of(self.preprocessor):
            columns = step.apply(columns, signature)
        return signature.assemble(matching.observe(columns, signature))

    def _guess(self, rows: containers.Container, kept: Sequence[int]) -> Signature:
        selections = [
            step for step in steps_of(self.preprocessor) if isinstance(step, SelectColumns)
        ]
        return Signature.of_names(selections[-1].names() if selections else rows.names(kept))
