"""What an engine is: a way to compute the next state of one model."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax

from jaxrl.physics.data import KINEMATIC, STORED, Data, Fields
from jaxrl.physics.model import Model


class Engine(abc.ABC):
    """Functions of one example. Building an engine raises if it cannot run the model.

    `step` and `forward` return the fields that they changed, and whether the simulation diverged.
    """

    name: ClassVar[str]

    def __init__(self, model: Model, dtype: Any) -> None:
        self.model = model
        self.dtype = dtype

    @abc.abstractmethod
    def step(
        self, data: Data, overrides: Fields, n_sub_steps: int, legacy: bool
    ) -> tuple[Fields, jax.Array]:
        """`mj_step` that many times and then, if `legacy`, `mj_step1`."""

    @abc.abstractmethod
    def forward(self, data: Data, overrides: Fields, actuation: bool) -> tuple[Fields, jax.Array]:
        """`mj_forward`, with actuation disabled unless `actuation`."""

    @abc.abstractmethod
    def derive(self, names: tuple[str, ...], overrides: Fields) -> Fields:
        """These constants of the model, as `mj_setConst` leaves them."""

    def rest(self) -> Data:
        """The model's default state."""
        stored, kinematics = (self.model.rest_fields(x, self.dtype) for x in (STORED, KINEMATIC))
        return Data(**stored, _kinematics=kinematics)

    def enclose(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)`, compiled together with the steps that it takes if that is faster."""
        return function(*args)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Engine) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.model, self.dtype)  # compiled code and threads are made anew

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model}, {self.dtype})"

    @property
    def _identity(self) -> tuple[Any, ...]:
        return self.name, self.model, self.dtype

    def _without_derivative(self, function: Any, *args: Any) -> Any:
        """`function(*args)`, with a useful error in place of its derivative."""

        def refuse(primals: Any, tangents: Any) -> Any:
            raise NotImplementedError(
                f"The {self.name} engine has no derivatives. Build the physics with "
                "engine='fused' or engine='mjx'."
            )

        opaque = jax.custom_jvp(lambda *operands: function(*operands))
        opaque.defjvp(refuse)
        return opaque(*args)
