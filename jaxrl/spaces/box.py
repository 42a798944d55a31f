"""DeepRacer's scalable box, which does all of jaxrl's action scaling."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import specs
from jax.typing import ArrayLike

from jaxrl._core.trees import is_traced
from jaxrl._core.types import Array, StrPath
from jaxrl.spaces import affine, deepracer
from jaxrl.spaces.base import NO_DESCRIPTIONS, Descriptions, Space, floats
from jaxrl.spaces.bounds import bounds_of
from jaxrl.spaces.discrete import DiscreteActionSpace

if TYPE_CHECKING:
    import gymnasium

_TARGET = "scaled_up_action_space_bounds"


class ScalableBoxActionSpace(Space):
    """Actions between `low` and `high`, which may be scaled to other bounds for an environment.

    Every method takes actions [..., *shape]. Bounds are leaves. Those that are not traced are
    checked when the space is built.

    Args:
      shape: of one action.
      low: the lower bounds, which broadcast to `shape`. None is no bound.
      high: the upper bounds, likewise.
      descriptions: what each coordinate means, as a list or a dict.
      default_action: by default the middle or, where a bound is infinite, the point nearest 0.
      scale_action_space: whether to scale. If not, scaling leaves actions as they are.
      scaled_up_action_space_bounds: `{"low": ..., "high": ...}`, in the environment's units.
    """

    leaf_names = ("low", "high", "default_action", _TARGET)
    static_names = ("shape", "scale_action_space")

    def __init__(
        self,
        shape: int | Sequence[int] | np.ndarray,
        low: ArrayLike | None = -np.inf,
        high: ArrayLike | None = np.inf,
        descriptions: Descriptions = None,
        default_action: ArrayLike | None = None,
        scale_action_space: bool = False,
        scaled_up_action_space_bounds: Mapping[str, ArrayLike | None] | None = None,
    ) -> None:
        self.shape = _as_shape(shape)
        self.scale_action_space = bool(scale_action_space)
        super().__init__(descriptions)
        target = scaled_up_action_space_bounds or {"low": None, "high": None}
        if not isinstance(target, Mapping) or target.keys() != {"low", "high"}:
            raise ValueError(f"{_TARGET} must be a dict of 'low' and 'high', not {target!r}.")

        dtype = jnp.result_type(float)
        self.low, self.high = (affine.nearest(x, dtype) for x in self._range("", low, high))
        bounds = affine.inward(self._range(f"{_TARGET}: ", target["low"], target["high"]), dtype)
        self.scaled_up_action_space_bounds = {"low": bounds[0], "high": bounds[1]}
        _check_range("The space's bounds", self.low, self.high, self.scale_action_space)
        if self.scale_action_space:
            _check_range(_TARGET, *bounds, is_scaled=True)
        if default_action is None:
            default_action = _centre(self.low, self.high)
        self.default_action = affine.nearest(self._fill("default_action", default_action), dtype)

    @classmethod
    def from_spec(cls, spec: specs.Array, scale_action_space: bool = False) -> Self:
        """The box of a dm_env spec or, with scaling, the box [-1, 1] that scales onto it."""
        if not isinstance(spec, specs.Array) or not jnp.issubdtype(spec.dtype, jnp.floating):
            raise TypeError(f"A box needs the spec of one array of floats, not {spec!r}.")
        return cls._onto(*bounds_of(spec), scale_action_space)

    @classmethod
    def from_gymnasium(cls, box: gymnasium.spaces.Box, scale_action_space: bool = False) -> Self:
        """Like `from_spec`."""
        from gymnasium.spaces import Box

        if not isinstance(box, Box) or not jnp.issubdtype(box.dtype, jnp.floating):
            raise TypeError(f"A box needs a Gymnasium Box of floats, not {box!r}.")
        return cls._onto(box.low, box.high, scale_action_space)

    @classmethod
    def from_model_metadata(cls, path: StrPath) -> Self | DiscreteActionSpace:
        """The space of a DeepRacer `model_metadata.json`, which scales to [steering, speed]."""
        metadata = deepracer.read(path)
        if metadata.is_discrete:
            straight = np.flatnonzero(metadata.rows[:, 0] == 0)
            default = int(straight[0]) if straight.size else None
            return DiscreteActionSpace(metadata.rows, deepracer.COORDINATES, default)
        low, high = metadata.rows
        return cls._onto(low, high, metadata.is_scaled, deepracer.COORDINATES)

    def to_spec(self, scaled: bool = False) -> specs.BoundedArray:
        """The spec of the space's actions or, if `scaled`, of those that scaling gives."""
        low, high = map(np.asarray, self.scaled_bounds() if scaled else (self.low, self.high))
        return specs.BoundedArray(self.shape, low.dtype, low, high)

    def to_gymnasium(self, scaled: bool = False) -> gymnasium.spaces.Box:
        """Like `to_spec`."""
        from gymnasium.spaces import Box

        spec = self.to_spec(scaled)
        return Box(spec.minimum, spec.maximum, spec.shape, spec.dtype)

    def scale_action_values(self, actions: ArrayLike) -> jax.Array:
        """The actions in the environment's units. The map is affine, also outside the bounds."""
        return self._map(actions, (self.low, self.high), self.scaled_bounds())

    def unscale_action_values(self, actions: ArrayLike) -> jax.Array:
        """The inverse of `scale_action_values`."""
        return self._map(actions, self.scaled_bounds(), (self.low, self.high))

    def log_jacobian(self) -> jax.Array:
        """The log of how much scaling stretches a volume. A log-density falls by this."""
        if not self.scale_action_space:
            return jnp.zeros(())
        return jnp.log(
            affine.radius(*self.scaled_bounds()) / affine.radius(self.low, self.high)
        ).sum()

    def contains(self, actions: ArrayLike) -> jax.Array:
        """Whether each action lies within the space's bounds. One of another shape does not."""
        try:
            actions = self._actions(actions)
        except ValueError:
            return jnp.array(False)
        low, high = (jnp.broadcast_to(x, actions.shape) for x in (self.low, self.high))
        return jnp.all((low <= actions) & (actions <= high), tuple(range(-len(self.shape), 0)))

    def clip_action_to_space(self, action: ArrayLike) -> jax.Array:
        action = self._actions(action)
        return jnp.clip(action, *(jnp.broadcast_to(x, action.shape) for x in (self.low, self.high)))

    def sample(self, key: jax.Array) -> jax.Array:
        """Uniform between two bounds, half-normal beyond one, and otherwise standard normal."""
        uniform_key, normal_key = jax.random.split(key)
        has_low, has_high = jnp.isfinite(self.low), jnp.isfinite(self.high)
        low, high = jnp.where(has_low, self.low, 0), jnp.where(has_high, self.high, 0)
        unit = jax.random.uniform(uniform_key, self.shape, low.dtype)
        normal = jax.random.normal(normal_key, self.shape, low.dtype)
        uniform = affine.rescale(unit, (0.0, 1.0), (low, high))
        choices = [uniform, low + abs(normal), high - abs(normal)]
        return jnp.select([has_low & has_high, has_low, has_high], choices, normal)

    def __repr__(self) -> str:
        target = (
            ", scaled to low={}, high={}".format(*self.scaled_bounds()) * self.scale_action_space
        )
        return f"{type(self).__name__}({self.shape}, low={self.low}, high={self.high}{target})"

    @classmethod
    def _onto(
        cls, low: np.ndarray, high: np.ndarray, is_scaled: bool, descriptions: Descriptions = None
    ) -> Self:
        if is_scaled:
            return cls(low.shape, -1, 1, descriptions, None, True, {"low": low, "high": high})
        return cls(low.shape, low, high, descriptions)

    @classmethod
    def between(cls, source: affine.Range, target: affine.Range, like: jax.Array) -> Self:
        """For actions of the shape and type of `like`. The caller answers for the bounds."""
        source = tuple(np.full(like.shape, x, like.dtype) for x in source)  # type: ignore[assignment]
        low, high = affine.inward(target, like.dtype)
        statics = (like.shape, True), NO_DESCRIPTIONS
        return cls.tree_unflatten(statics, (*source, None, {"low": low, "high": high}))

    def scaled_bounds(self) -> affine.Range:
        """`(low, high)` in the environment's units, each with the space's shape."""
        if not self.scale_action_space:
            return self.low, self.high
        return self.scaled_up_action_space_bounds["low"], self.scaled_up_action_space_bounds["high"]

    def _map(self, actions: ArrayLike, source: affine.Range, target: affine.Range) -> jax.Array:
        actions = self._actions(actions)
        return affine.rescale(actions, source, target) if self.scale_action_space else actions

    def _actions(self, actions: ArrayLike) -> jax.Array:
        array = jnp.asarray(actions)
        array = array[None] if self.shape == (1,) and not array.ndim else array
        if array.shape[array.ndim - len(self.shape) :] != self.shape:
            raise ValueError(
                f"The space's actions have the shape {self.shape}, after any batch axes, and "
                f"these have {array.shape}."
            )
        return array

    def _range(self, prefix: str, low: ArrayLike | None, high: ArrayLike | None) -> affine.Range:
        return (
            self._fill(f"{prefix}low", -np.inf if low is None else low),
            self._fill(f"{prefix}high", np.inf if high is None else high),
        )

    def _fill(self, name: str, value: Array) -> Array:
        array = floats(name, value)
        try:
            return array.__array_namespace__().broadcast_to(array, self.shape)
        except ValueError:
            raise ValueError(
                f"{name} has the shape {array.shape}, which does not broadcast to {self.shape}."
            ) from None


def _as_shape(shape: Any) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if np.ndim(shape) else [shape]))
    except TypeError:
        raise TypeError(f"shape must be an integer or several, not {shape!r}.") from None
    if min(sizes, default=0) < 0:
        raise ValueError(f"shape must not be negative, and it is {shape}.")
    return sizes


def _check_range(name: str, low: Array, high: Array, is_scaled: bool) -> None:
    if is_traced((low, high)):
        return
    faults = {"are NaN": np.isnan([low, high]).any(axis=0)}
    if is_scaled:
        faults["are infinite, and so cannot be scaled"] = np.isinf([low, high]).any(axis=0)
        faults["are equal, and so cannot be scaled"] = np.nextafter(high, np.inf) == low
        faults["are equal, and so cannot be scaled"] |= low == high
    faults["are reversed"] = low > high
    for fault, where in faults.items():
        if where.any():
            place = tuple(map(int, np.argwhere(where)[0]))
            raise ValueError(
                f"{name} {fault}: at {list(place)}, low is {low[place]:g} and high {high[place]:g}."
            )


def _centre(low: Array, high: Array) -> Array:
    xp: Any = jnp if is_traced((low, high)) else np
    is_bounded = xp.isfinite(low) & xp.isfinite(high)
    return xp.clip(affine.middle(*(xp.where(is_bounded, x, 0) for x in (low, high))), low, high)
