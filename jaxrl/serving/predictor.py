"""Ray's `RLPredictor`."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Self

import jax

from jaxrl.checkpoints import saved_policy
from jaxrl.control import wrapper_specs
from jaxrl.inputs import containers, matching
from jaxrl.inputs.columns import Columns
from jaxrl.inputs.signature import Signature
from jaxrl.multi_agent.environment import MultiAgentEnvironment
from jaxrl.multi_agent.policy import JointPolicy
from jaxrl.policies import MLPPolicy, Policy
from jaxrl.policies.base import wrappers_of
from jaxrl.preprocessors import SelectColumns, chains
from jaxrl.preprocessors.chains import Step
from jaxrl.serving import blocks, fit, rescaling, stacking
from jaxrl.tables.errors import RowError


class RLPredictor:
    """Gives a policy's actions, in the task's units, for rows of observations.

    It applies the wrappers that the policy was trained with: it undoes `rescale_action`, and stacks
    rows that hold one observation each.

    Args:
      preprocessor: one of `jaxrl.preprocessors` or a list of them. Or any function from data to
        data with the same rows, which cannot be saved.
      env: is checked against the policy. It also tells the names and shapes of the observation,
        which only an `MLPPolicy` knows by itself. If it has the policy's `rescale_action`, the
        actions are in its units.
    """

    def __init__(self, policy: Policy, preprocessor: Any = None, *, env: Any = None) -> None:
        if not isinstance(policy, Policy):
            raise TypeError(
                f"RLPredictor takes a Policy, not a {type(policy).__name__}. For a saved one, use "
                "RLPredictor.from_checkpoint."
            )
        if isinstance(policy, JointPolicy):
            raise TypeError(f"Pass one of the JointPolicy's `policies`: {list(policy.policies)}.")
        self.policy, self.preprocessor = policy, preprocessor
        self._steps()  # raises for what is no preprocessor
        self._signature: Signature | None = None
        wrappers = wrappers_of(policy)
        self._keeps_units = env is not None and fit.takes_rescaled_actions(env, wrappers)
        if env is not None:
            env = fit.stacked_as(env, wrappers)
            fit.check(self._actor, env)
            self._signature = Signature.of_spec(env.observation_spec())

    @classmethod
    def from_checkpoint(
        cls,
        path: str | os.PathLike[str],
        env: Any = None,
        *,
        template: Policy | None = None,
        policy_id: str | None = None,
    ) -> Self:
        """With the policy and preprocessor of `save_policy`. `template` is as in `load_policy`.

        `policy_id` picks one of a `JointPolicy`'s policies, and `template` is then that one's.
        """
        saved = saved_policy.load(path, template, policy_id)
        if isinstance(policy := saved.policy, JointPolicy):
            if len(policy.policies) > 1:
                raise ValueError(
                    f"{path} holds the policies {', '.join(policy.policies)}. Choose one with "
                    "policy_id=, or --policy-id."
                )
            ((policy_id, policy),) = policy.policies.items()
        if isinstance(env, MultiAgentEnvironment):
            env = fit.agent_specs(env, policy_id, saved.mapping, saved.observation_fn)
        return cls(policy, saved.preprocessor, env=env)

    @property
    def action_repeat(self) -> int:
        """For how many of the task's steps each action is to be held."""
        return wrapper_specs.action_repeat(wrappers_of(self.policy))

    def predict(
        self,
        data: Any,
        key: jax.Array | None = None,
        *,
        return_log_prob: bool = False,
        keep: Iterable[Any] = (),
    ) -> Any:
        """The actions, as the kind of data that `data` is.

        Args:
          data: a NumPy or JAX array, a dict of arrays, a DataFrame or an Arrow table.
          key: to sample with. Without one, each action is the policy's mode.
          return_log_prob: adds `action_logp`. An array becomes a pair, `(actions, log_probs)`.
          keep: columns to pass through.
        """
        rows = containers.wrap(data)
        return self._predict(rows, key, return_log_prob, [keep] if isinstance(keep, str) else keep)

    __call__ = predict

    def export_onnx(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> list[str]:
        """Writes a model from `obs` to the mode, `action`. Returns the names of its features."""
        from jaxrl.serving import export

        return export.write(self, path, overwrite)

    def __repr__(self) -> str:
        policy = self.policy
        if isinstance(policy, MLPPolicy):
            details = f"observes {self._known()}; hidden sizes {list(policy.hidden_sizes)}"
            details += f"; action {list(policy.log_scale.shape)}"
        else:
            size = sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(policy))
            details = f"{size:,} parameters"
        return (
            f"{type(self).__name__}(policy=<{type(policy).__name__}: {details}>, "
            f"preprocessor={self.preprocessor!r})"
        )

    def _predict(
        self,
        rows: containers.Rows,
        key: jax.Array | None,
        with_log_prob: bool,
        keep: Iterable[Any],
        first_row: int = 0,
        history: stacking.History | None = None,
    ) -> Any:
        if key is not None and not hasattr(key, "dtype"):
            raise TypeError(f"key must be a JAX key, such as jax.random.key(0), not {key!r}.")
        kept, source = rows.positions(keep), self._prepare(rows)
        spare = kept if source is rows else ()
        signature = self._known() or self._guess(source, spare)

        def observe(start: int, stop: int, signature: Signature = signature) -> Any:
            columns = source.columns(start, stop, spare)
            if not columns and not rows.size and signature.size is not None:
                return signature.assemble(signature.zeros(0))
            return self._observe(columns, signature)

        try:
            read = self._stacking(observe, rows, signature, history or stacking.History())
            width = signature.size or sum(x.size for x in jax.tree.leaves(observe(0, 1)))
            outputs = blocks.run(self._actor, read, rows.size, width, key, first_row, with_log_prob)
        except RowError as error:
            raise ValueError(f"{rows.place(error.row)}: {error.cause}") from None
        return rows.result(outputs, kept)

    def _stacking(
        self,
        observe: Callable[..., Any],
        rows: containers.Rows,
        signature: Signature,
        history: stacking.History,
    ) -> Callable[[int, int], Any]:
        """`observe` or, if the policy takes stacks and a row holds none, one that makes them."""
        wrappers = wrappers_of(self.policy)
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
        if "t" not in rows.columns(0, 0):
            raise ValueError(
                f"The policy was trained under stack_observations, and observes {signature}. Each "
                "row holds one observation. Give each its whole stack, oldest first, or add the "
                "column t, the step within the episode."
            )

        def stacked(start: int, stop: int) -> Any:
            t = rows.columns(start, stop)["t"].read()
            return history.push(observe(start, stop, single), t, lags)

        return stacked

    def _prepare(self, rows: containers.Rows) -> containers.Rows:
        """Applies a preprocessor of the user's own."""
        if not callable(self.preprocessor):
            return rows
        prepared = containers.wrap(self.preprocessor(rows.data))
        if prepared.size != rows.size:
            raise ValueError(f"The preprocessor made {prepared.size} rows of {rows.size}.")
        if rows.is_reordered_in(prepared):
            raise ValueError("The preprocessor changed the order of the rows.")
        return prepared

    def _observe(self, columns: Columns, signature: Signature) -> Any:
        for step in self._steps():
            columns = step.apply(columns, signature)
        return signature.assemble(matching.observe(columns, signature))

    @property
    def _actor(self) -> Policy:
        """The policy, with its actions in the units that are served."""
        policy = self.policy.with_wrappers(wrappers_of(self.policy))
        return policy if self._keeps_units else rescaling.in_task_units(policy)

    def _steps(self) -> list[Step]:
        return [] if callable(self.preprocessor) else chains.steps_of(self.preprocessor)

    def _known(self) -> Signature | None:
        if isinstance(self.policy, MLPPolicy):
            return Signature.of_layout(self.policy.layout)
        return self._signature

    def _guess(self, rows: containers.Rows, kept: Sequence[int]) -> Signature:
        selections = [step for step in self._steps() if isinstance(step, SelectColumns)]
        return Signature.of_names(selections[-1].names() if selections else rows.names(kept))
