"""Ray's `RLPredictor`."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

import jax
import numpy as np

from jaxrl._core import trees
from jaxrl._core.types import EnvLike, Json, Memory, Preprocessor, StrPath, Tabular
from jaxrl.checkpoints import saved_policy
from jaxrl.control import wrapper_specs
from jaxrl.inputs import containers
from jaxrl.inputs.signature import Signature
from jaxrl.multi_agent.environment import MultiAgentEnvironment
from jaxrl.multi_agent.policy import JointPolicy
from jaxrl.policies import MLPPolicy, NetworkPolicy, Policy
from jaxrl.policies.base import wrappers_of
from jaxrl.serving import export, fit, rescaling, streaming
from jaxrl.serving.pipeline import Pipeline, steps_of


class RLPredictor:
    """Gives a policy's actions, in the task's units, for rows of observations.

    It applies the wrappers that the policy was trained with: it undoes `rescale_action`, and stacks
    rows that hold one observation each.

    Args:
      policy: for one agent.
      preprocessor: one of `jaxrl.preprocessors` or a list of them. Or any function from data to
        data with the same rows, which cannot be saved.
      env: is checked against the policy. It also tells the names and shapes of the observation,
        which only a `NetworkPolicy` knows by itself. If it has the policy's `rescale_action`, the
        actions are in its units.
    """

    def __init__(
        self, policy: Policy, preprocessor: Preprocessor = None, *, env: EnvLike = None
    ) -> None:
        if not isinstance(policy, Policy):
            raise TypeError(
                f"RLPredictor takes a Policy, not a {type(policy).__name__}. For a saved one, use "
                "RLPredictor.from_checkpoint."
            )
        if isinstance(policy, JointPolicy):
            raise TypeError(f"Pass one of the JointPolicy's `policies`: {list(policy.policies)}.")
        self.policy, self.preprocessor = policy, preprocessor
        steps_of(preprocessor)  # raises for what is no preprocessor
        self._signature: Signature | None = None
        wrappers = wrappers_of(policy)
        self._keeps_units = env is not None and fit.takes_rescaled_actions(env, wrappers)
        if env is not None:
            env = fit.stacked_as(env, wrappers)
            fit.check(self.pipeline.policy, env)
            self._signature = Signature.of_spec(env.observation_spec())

    @classmethod
    def from_checkpoint(
        cls,
        path: StrPath,
        env: EnvLike = None,
        *,
        template: saved_policy.Template = None,
        policy_id: str | None = None,
    ) -> Self:
        """A predictor with the policy and preprocessor that `save_policy` wrote at `path`.

        `env` is as in the constructor, and `template` as in `load_policy`. `policy_id` picks one
        of a `JointPolicy`'s policies, and `template` is then that one's.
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

    @property
    def pipeline(self) -> Pipeline:
        """What `predict` and `export_onnx` run, made from the present attributes. Internal."""
        policy, signature = self.policy.with_wrappers(wrappers_of(self.policy)), self._signature
        if isinstance(policy, NetworkPolicy):
            signature = Signature.of_layout(policy.layout, policy.view.exact)
        policy = policy if self._keeps_units else rescaling.in_task_units(policy)
        return Pipeline(policy, self.preprocessor, signature)

    def initial_memory(self, rows: int = 1) -> Memory:
        """NumPy arrays [rows, ...]: what a recurrent policy remembers at an episode's start."""
        return jax.tree.map(np.array, trees.repeat(self.policy.initial_memory(), rows))

    def predict(
        self,
        data: Tabular,
        key: jax.Array | None = None,
        *,
        return_log_prob: bool = False,
        keep: Iterable[Hashable] = (),
        memory: Memory = None,
    ) -> Tabular:
        """The action for each row of `data`, in the same kind of container as `data`.

        Args:
          data: a NumPy or JAX array, a dict of arrays, a DataFrame or an Arrow table.
          key: to sample with. Without one, each action is the policy's mode.
          return_log_prob: adds `action_logp`. An array becomes a pair, `(actions, log_probs)`.
          keep: columns to pass through.
          memory: a recurrent policy's, for each row. The result is then a pair, with the next
            memory last. Without it, rows are whole episodes in order, as their column `t` says.
        """
        rows, keep = containers.wrap(data), [keep] if isinstance(keep, str) else keep
        result, after = self.pipeline.predict(rows, key, return_log_prob, keep, memory=memory)
        return result if memory is None else (result, after)

    __call__ = predict

    def predict_file(
        self,
        source: StrPath,
        out: StrPath,
        key: jax.Array | None = None,
        *,
        return_log_prob: bool = False,
        keep: Sequence[str] = (),
        labels: Mapping[str, Sequence[str]] | None = None,
        overwrite: bool = False,
        progress: Callable[[float], object] = lambda share: None,
    ) -> dict[str, Json]:
        """`predict`, from one `.csv`, `.tsv` or `.parquet` file of any size into another.

        `labels` has, for each feature that is text, the words that stand for 0, 1 and so on.
        `progress` is told the share that is done. `out` appears whole or not at all.

        Returns:
          The number of `rows`, the `columns`, and the `guarded_cells`: how many got an apostrophe
          so that no spreadsheet runs them.
        """
        source, out = Path(source).expanduser(), Path(out).expanduser()
        keep = [keep] if isinstance(keep, str) else keep
        return streaming.predict(
            self.pipeline,
            source,
            out,
            key,
            return_log_prob,
            keep,
            progress,
            labels or {},
            overwrite,
        )

    def export_onnx(self, path: StrPath, *, overwrite: bool = False) -> list[str]:
        """Writes a model from `obs` to the mode, `action`. Returns the names of its features.

        That of a recurrent policy also takes `memory`, and gives `next_memory`.
        """
        return export.write(self.pipeline, path, overwrite)

    def __repr__(self) -> str:
        policy = self.policy
        if isinstance(policy, NetworkPolicy):
            details = f"observes {Signature.of_layout(policy.layout)}; "
            if isinstance(policy, MLPPolicy):
                details += f"hidden sizes {list(policy.hidden_sizes)}"
            else:
                details += f"actor {type(policy.actor).__name__}"
            details += f"; action {jax.tree.map(lambda x: list(x.shape), policy.log_scale)}"
        else:
            size = sum(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(policy))
            details = f"{size:,} parameters"
        return (
            f"{type(self).__name__}(policy=<{type(policy).__name__}: {details}>, "
            f"preprocessor={self.preprocessor!r})"
        )
