"""The observations and actions of each policy: those of its agents, unless its spec says."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from dm_env import specs

from jaxrl._core.types import Spec
from jaxrl.multi_agent.config import AgentID, PolicySpec
from jaxrl.policies.layout import named_leaves
from jaxrl.spaces.bounds import bounds_of


class Spaces(NamedTuple):
    observation: Spec
    action: Spec


def infer(name: str, spec: PolicySpec, agents: Mapping[AgentID, Spaces]) -> Spaces:
    """Those of the policy `name`, which these agents share."""
    given = Spaces(*(x if x is None else _as_spec(x) for x in spec[1:3]))
    for kind, own in given._asdict().items():
        # A policy may keep to other bounds than its agents', as its actions are clipped.
        with_bounds = kind == "action" and own is None
        found = {f"agent {agent!r}": getattr(x, kind) for agent, x in agents.items()}
        found = found if own is None else {f"its {kind}_space": own} | found
        (first, expected), *others = ((k, _describe(x, with_bounds)) for k, x in found.items())
        for other, actual in others:
            if actual != expected:
                raise ValueError(
                    f"Policy {name!r} needs one kind of {kind}, but {first} has {expected}, and "
                    f"{other} has {actual}."
                )
    inferred = next(iter(agents.values()), given)
    return Spaces(*(x if own is None else own for own, x in zip(given, inferred, strict=True)))


def _describe(spec: Spec, with_bounds: bool) -> dict[str, str] | str:
    def describe(part: specs.Array) -> str:
        text = f"{'integers' if part.dtype.kind in 'biu' else 'floats'} of shape {part.shape}"
        return text + " from {} to {}".format(*(x.tolist() for x in bounds_of(part))) * with_bounds

    parts = {name: describe(part) for name, part in named_leaves(spec).items()}
    return parts[""] if list(parts) == [""] else parts


def _as_spec(space: Spec) -> Spec:
    def convert(part: Spec) -> Spec:
        match type(part).__name__:  # Gymnasium need not be installed
            case "Box":
                return specs.BoundedArray(part.shape, part.dtype, part.low, part.high)
            case "Discrete":
                return specs.BoundedArray((), np.int32, part.start, part.start + part.n - 1)
            case "MultiDiscrete":
                last = part.start + part.nvec - 1
                return specs.BoundedArray(part.shape, np.int32, part.start, last)
            case "Dict" | "Tuple":
                return _as_spec(part.spaces)
        if not isinstance(part, specs.Array):
            raise ValueError(f"A space must be a dm_env spec or a Gymnasium space, not {part!r}.")
        return part

    return jax.tree.map(convert, space)
