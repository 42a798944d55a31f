"""Checks that a policy can take some observations, and gives the right kind of action."""

import math

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxrl._core.types import Spec
from jaxrl.distributions import Categorical, Distribution, Normal, Scaled, SquashedNormal
from jaxrl.distributions.base import named_parts
from jaxrl.policies.base import Policy, first_distribution
from jaxrl.policies.layout import named_leaves
from jaxrl.policies.neural import NetworkPolicy
from jaxrl.spaces.bounds import bounds_of


def check(
    policy: Policy, observation: Spec, action: Spec, misfit: str, *, exact: bool = False
) -> None:
    """Raises `ValueError` unless `policy` fits. It works under `jit`, unless `exact`.

    Args:
      policy: one agent's.
      observation: a pytree of anything with a shape and a type, for one observation.
      action: the same for one action.
      misfit: the sentence that opens the error's message, before the cause.
      exact: also compare the action's bounds, and refuse floats for a discrete action. `action`
        must then be of `dm_env` specs.
    """
    if cause := _cause(policy, observation, action, exact):
        raise ValueError(f"{misfit} {cause}")


def _cause(policy: Policy, observation_spec: Spec, spec: Spec, exact: bool) -> str | None:
    if isinstance(policy, NetworkPolicy):
        shapes = {name: x.shape for name, x in named_leaves(observation_spec).items()}
        if dict(policy.layout) != {k: shapes[k] for k in policy.view.arrays(observation_spec)}:
            return f"Its observation has the shapes {dict(policy.layout)}, not {shapes}."
    native = jax.dtypes.canonicalize_dtype
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, native(x.dtype)), observation_spec)
    try:
        action = jax.eval_shape(lambda x: first_distribution(policy, x).mode(), zeros)
    except (AssertionError, AttributeError, LookupError, TypeError, ValueError) as error:
        seen = jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", zeros)
        return f"On an observation of {seen}, it raises {error!r}."

    given, wanted = named_leaves(action), named_leaves(spec)
    if given.keys() != wanted.keys():
        return f"Its action is {_arrays(list(given))}, not {_arrays(list(wanted))}."
    for own, other in ((given[name], wanted[name]) for name in given):
        if own.shape != other.shape and not own.size == math.prod(other.shape) == 1:
            return f"Its action has the shape {own.shape}, not {other.shape}."
        is_discrete, must_be = (x.dtype.kind in "biu" for x in (own, other))
        if is_discrete != must_be and (exact or must_be):
            return f"Its action has the type {own.dtype}, not {other.dtype}."
    parts = named_parts(first_distribution(policy, zeros)) if exact else {}
    causes = (_bounds_cause(policy, x, given[k], wanted[k]) for k, x in parts.items() if k in given)
    return next(filter(None, causes), None)


def _bounds_cause(
    policy: Policy, distribution: Distribution, action: jax.ShapeDtypeStruct, spec: Spec
) -> str | None:
    limits = np.array(bounds_of(spec), float).reshape(2, -1)
    is_unbounded = isinstance(policy, NetworkPolicy) and isinstance(distribution, Normal)
    if is_unbounded and np.isfinite(limits).all():
        return f"Its actions have no bounds, and those there lie between {_between(limits)}."
    if (given := _range(distribution)) is not None:
        bounds = np.array([np.broadcast_to(x, action.shape).ravel() for x in given], float)
        if not np.allclose(bounds, limits, rtol=1e-6, atol=0):
            return f"Its actions lie between {_between(bounds)}, not {_between(limits)}."
    return None


def _range(distribution: Distribution) -> tuple[ArrayLike, ArrayLike] | None:
    """The bounds that a distribution was made for, if it tells."""
    match distribution:
        case SquashedNormal():
            return distribution.low, distribution.high
        case Scaled() if distribution.space.scale_action_space:
            scaled = distribution.space.to_spec(scaled=True)
            return scaled.minimum, scaled.maximum
        case Categorical() if distribution.legal is not None:  # and a mask of zeros allows all
            return 0, np.sum(np.asarray(distribution.legal), axis=-1) - 1
        case Categorical():
            return 0, np.shape(distribution.logits)[-1] - 1
    return None


def _arrays(names: list[str]) -> str:
    return "one array" if names == [""] else f"the arrays {names}"


def _between(bounds: np.ndarray) -> str:
    return "{} and {}".format(*bounds.astype(np.float32))
