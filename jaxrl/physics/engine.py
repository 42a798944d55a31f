"""What an engine is: a way to compute the next state of one model."""

import abc
from collections.abc import Callable
from typing import ClassVar, Self

import jax
import numpy as np

from jaxrl._core.types import PyTree
from jaxrl.physics.data import KINEMATIC, STORED, Data, Fields
from jaxrl.physics.model import Model

Result = tuple[dict[str, PyTree], jax.Array]
"""The fields that changed, and whether the simulation diverged."""


class Engine(abc.ABC):
    """Functions of one example. Building an engine raises if it cannot run the model."""

    name: ClassVar[str]

    def __init__(self, model: Model, dtype: np.dtype) -> None:
        self.model = model
        self.dtype = dtype

    @abc.abstractmethod
    def step(self, data: Data, overrides: Fields, n_sub_steps: int, legacy: bool) -> Result:
        """`mj_step` that many times and then, if `legacy`, `mj_step1`."""

    @abc.abstractmethod
    def forward(self, data: Data, overrides: Fields, actuation: bool) -> Result:
        """`mj_forward`, with actuation disabled unless `actuation`."""

    @abc.abstractmethod
    def derive(self, names: tuple[str, ...], overrides: Fields) -> Fields:
        """These constants of the model, as `mj_setConst` leaves them."""

    def rest(self) -> Data:
        """The model's default state."""
        stored, kinematics = (self.model.rest_fields(x, self.dtype) for x in (STORED, KINEMATIC))
        return Data(**stored, kinematics=kinematics)

    def enclose(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        """`function(*args)`, compiled together with the steps that it takes if that is faster."""
        return function(*args)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Engine) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.model, self.dtype)  # compiled code and threads are made anew

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.model}, {self.dtype})"

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.name, self.model, self.dtype

    def without_derivative(self, function: PyTree, *args: PyTree) -> PyTree:
        """`function(*args)`, with a useful error in place of its derivative."""

        def refuse(primals: PyTree, tangents: PyTree) -> PyTree:
            raise NotImplementedError(
                f"The {self.name} engine has no derivatives. Build the physics with "
                "engine='fused' or engine='mjx'."
            )

        opaque = jax.custom_jvp(lambda *operands: function(*operands))
        opaque.defjvp(refuse)
        return opaque(*args)
