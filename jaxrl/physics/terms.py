"""The terms that constraints add to the solver's cost, as functions of the acceleration."""

import abc
from typing import Self

import jax
from flax import struct
from jax.typing import DTypeLike

from jaxrl._core.types import PyTree
from jaxrl.physics.costs import Cost, Excess, Section
from jaxrl.physics.linalg import dot


class Term(struct.PyTreeNode, abc.ABC):
    """Its residuals, and its sections, are pytrees that only it reads."""

    @abc.abstractmethod
    def residual(self, acceleration: jax.Array) -> PyTree: ...

    @abc.abstractmethod
    def value(self, residual: PyTree) -> jax.Array: ...

    @abc.abstractmethod
    def derivatives(self, residual: PyTree) -> tuple[jax.Array, jax.Array]:
        """The gradient, (nv,), and at least the lower triangle of the Hessian, (nv, nv)."""

    @abc.abstractmethod
    def section(self, residual: PyTree, direction: jax.Array) -> tuple[PyTree, jax.Array]:
        """`Cost.section`, as the acceleration changes by `direction`."""

    @abc.abstractmethod
    def excess(self, section: PyTree, length: jax.Array) -> Excess: ...

    @abc.abstractmethod
    def astype(self, dtype: DTypeLike) -> Self: ...


class Dense(Term):
    """Constraints with a row each in a matrix. A kernel knows its zeros."""

    jacobian: jax.Array  # J, (rows, nv)
    reference: jax.Array  # aref, (rows,)
    cost: Cost

    def residual(self, acceleration: jax.Array) -> jax.Array:
        return dot(self.jacobian, acceleration) - self.reference

    def value(self, residual: jax.Array) -> jax.Array:
        return self.cost.value(residual)

    def derivatives(self, residual: jax.Array) -> tuple[jax.Array, jax.Array]:
        weighted = self.cost.weigh(residual, self.jacobian)
        return dot(self.cost.gradient(residual), self.jacobian), dot(weighted.T, self.jacobian)

    def section(self, residual: jax.Array, direction: jax.Array) -> tuple[Section, jax.Array]:
        return self.cost.section(residual, dot(self.jacobian, direction))

    def excess(self, section: Section, length: jax.Array) -> Excess:
        return self.cost.excess(section, length)

    def astype(self, dtype: DTypeLike) -> Self:
        return jax.tree.map(lambda x: x.astype(dtype), self)
