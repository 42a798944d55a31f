"""Gives an environment's actions another range."""

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import TimeStep, specs
from jax.tree_util import keystr
from numpy.typing import ArrayLike

from jaxrl._core.types import Action, Json, Spec
from jaxrl.control import Environment, EnvState, wrapper_specs
from jaxrl.control.wrapper_specs import WrapperSpec, as_tuples
from jaxrl.spaces import ScalableBoxActionSpace
from jaxrl.spaces.bounds import UNBOUNDED, bounds_of
from jaxrl.wrappers.base import Wrapper


def rescale_action(
    env: Environment, minimum: ArrayLike = -1.0, maximum: ArrayLike = 1.0
) -> Environment:
    """An environment whose actions in [minimum, maximum] map onto the bounds of those of `env`.

    The map is affine, also outside that range. Each bound must broadcast to the action's shape.
    """
    return Rescale(env, as_tuples(minimum), as_tuples(maximum))


class Rescale(Wrapper):
    name = wrapper_specs.RESCALE

    def __init__(self, env: Environment, minimum: Json, maximum: Json) -> None:
        super().__init__(env, minimum, maximum)
        for path, spec in jax.tree.leaves_with_path(env.action_spec()):
            _check_rescalable(f"action{keystr(path)}", spec, minimum, maximum)

    def wrapper_spec(self) -> WrapperSpec:
        if not isinstance(inner := self.inner.action_spec(), specs.Array):
            return super().wrapper_spec()
        low, high = (x.flat[0] if np.unique(x).size == 1 else x for x in bounds_of(inner))
        return super().wrapper_spec()._replace(action_bounds=(as_tuples(low), as_tuples(high)))

    def action_spec(self) -> Spec:
        low, high = self.arguments

        def rescaled(spec: specs.BoundedArray) -> specs.BoundedArray:
            return specs.BoundedArray(spec.shape, spec.dtype, low, high, spec.name)

        return jax.tree.map(rescaled, self.inner.action_spec())

    def advance(self, state: EnvState, action: Action) -> tuple[EnvState, TimeStep]:
        def convert(value: jax.Array, outer: specs.Array, inner: specs.Array) -> jax.Array:
            space = ScalableBoxActionSpace.between(bounds_of(outer), bounds_of(inner), value)
            return space.scale_action_values(value)

        action = jax.tree.map(convert, action, self.action_spec(), self.inner.action_spec())
        return self.inner.advance(state, action)


def _check_rescalable(name: str, spec: specs.Array, minimum: Json, maximum: Json) -> None:
    if not jnp.issubdtype(spec.dtype, jnp.floating):
        raise ValueError(f"Cannot rescale {name}: its type is {spec.dtype}, not floating-point.")
    if not np.isfinite(bounds_of(spec)).all():
        raise ValueError(
            f"Cannot rescale {name}: it is unbounded, as a bound of {UNBOUNDED:g} or more stands "
            f"for none. Its spec is {spec}."
        )
    given = f"minimum ({minimum}) and maximum ({maximum})"
    try:
        low, high = (np.broadcast_to(bound, spec.shape) for bound in (minimum, maximum))
    except ValueError:
        raise ValueError(f"{given} must broadcast to the shape of {name}, {spec.shape}.") from None
    if not (np.abs([low, high]) < UNBOUNDED).all():
        raise ValueError(f"{given} must be finite, and smaller in size than {UNBOUNDED:g}.")
    if not (low.astype(spec.dtype) < high.astype(spec.dtype)).all():
        raise ValueError(f"{given} must be in increasing order, and differ.")
