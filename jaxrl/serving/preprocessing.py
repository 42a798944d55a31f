"""Applies a saved preprocessor to one observation of an environment or a log, under `jit`."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
from flax import struct

from jaxrl import preprocessors
from jaxrl._core.types import Observation, Preprocessor, Spec
from jaxrl.inputs import matching
from jaxrl.inputs.columns import VECTOR, Column, Columns
from jaxrl.inputs.signature import Signature
from jaxrl.multi_agent.policy import JointPolicy
from jaxrl.policies import NetworkPolicy
from jaxrl.policies.adapter import Adapter
from jaxrl.policies.layout import Layout, named_leaves
from jaxrl.preprocessors import chains
from jaxrl.tables.headers import cell_names


@dataclasses.dataclass(frozen=True)
class Preprocess:
    """A function from one observation to the one that a `NetworkPolicy` takes.

    Each number is a column, named as in a table: `position_0`, `position_1` and so on.

    Attributes:
      steps: the preprocessor as JSON, which hashes.
      layout: the policy's.
      headers: other names for the numbers of an observation that is one vector.
    """

    steps: str
    layout: Layout
    headers: tuple[str, ...] = ()

    @classmethod
    def create(
        cls,
        preprocessor: Preprocessor,
        layout: Layout,
        like: Observation,
        headers: Sequence[str] = (),
    ) -> Self | None:
        """For observations with the shapes of `like`, or None if those need no preprocessor.

        That is so if it only picks the columns of some table, which these are not from.
        """
        if not (steps := chains.steps_of(preprocessor)):
            return None
        function = cls(json.dumps(chains.describe(steps)), layout, tuple(headers))
        try:
            jax.eval_shape(function, jax.tree.map(lambda x: jnp.zeros(x.shape), like))
        except ValueError as error:
            if not headers and all(isinstance(step, preprocessors.SelectColumns) for step in steps):
                return None
            raise ValueError(
                f"The policy's preprocessor cannot be applied to these observations. {error} "
                "If it is only for tables of your own, save a copy of the policy without it."
            ) from error
        return function

    def __call__(self, observation: Observation) -> Observation:
        signature = Signature.of_layout(self.layout)
        columns = self._columns(named_leaves(observation), signature)
        for step in chains.steps_of(chains.restore(json.loads(self.steps))):
            columns = step.apply(columns, signature)
        return signature.assemble(x[0] for x in matching.observe(columns, signature))

    def _columns(self, parts: dict[str, Observation], signature: Signature) -> Columns:
        cells = jnp.concatenate([jnp.ravel(x) for x in parts.values()], dtype=float)
        names = [cell for k, x in parts.items() for cell in cell_names(k or "obs", jnp.shape(x))]
        if len(self.headers) == len(cells):
            names = list(self.headers)
        elif list(parts) in ([""], [VECTOR]) and len(cells) == signature.size:
            names = signature.features()  # a flat observation is in the policy's order
        return {name: Column(cells[None, place].copy) for place, name in enumerate(names)}


class Preprocessed(Adapter):
    """`policy`, on what `preprocess` makes of each observation."""

    policy: NetworkPolicy
    preprocess: Preprocess = struct.field(pytree_node=False)

    def convert(self, observation: Observation) -> Observation:
        return self.preprocess(observation)


def attach(policy: Any, preprocessor: Preprocessor, observation_spec: Spec) -> Any:
    """The policy, which may be a joint one, applying `preprocessor` to what it observes."""
    if isinstance(policy, JointPolicy):
        members = {
            name: attach(policy.policies[name], preprocessor, observation_spec[agents[0]])
            for name, agents in policy.groups().items()
        }
        return policy.replace(policies=policy.policies | members)
    if preprocessor is None:
        return policy
    if not isinstance(policy, NetworkPolicy):
        raise ValueError(f"Only a predictor applies a preprocessor to a {type(policy).__name__}.")
    function = Preprocess.create(preprocessor, policy.layout, observation_spec)
    return Preprocessed(policy, function, wrappers=policy.wrappers) if function else policy
