"""A user's module, with the layers that jaxrl puts on top of it."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from flax import errors, linen

from jaxrl import networks
from jaxrl._core import trees
from jaxrl._core.types import Memory, Params, PyTree

_MISTAKES = (
    AssertionError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    errors.FlaxError,
)


def is_recurrent(module: linen.Module | None) -> bool:
    return hasattr(module, "initial_memory")


def takes_vectors(module: linen.Module) -> bool:
    """Whether it would only join an observation's arrays, and so can be given them joined."""
    return type(module) in (networks.MLP, networks.NormalizedMLP, networks.GRU)


def check_module(role: str, module: object) -> None:
    if isinstance(module, type):
        raise TypeError(f"The {role} must be an instance, as in {module.__name__}(...).")
    if not isinstance(module, linen.Module):
        raise TypeError(
            f"The {role} must be a flax.linen.Module, not a {type(module).__name__}. For an NNX "
            "module, use flax.nnx.bridge.ToLinen."
        )


@dataclasses.dataclass(frozen=True)
class Network:
    """`body`, and a linear layer from its features to `size` outputs.

    Attributes:
      role: what messages call it.
      gain: the size of the first outputs.
      joining_sizes: of dense layers in between, which also take a vector that `body` does not see.
    """

    role: str
    body: linen.Module
    size: int
    gain: float = 1.0
    joining_sizes: tuple[int, ...] = ()

    def init(self, key: jax.Array, *inputs: PyTree, extra: jax.Array | None = None) -> Params:
        """Raises `ValueError` if `body` does not make a vector of such `inputs`."""
        check_module(self.role, self.body)
        try:
            variables = self._init_body(key, inputs)
            memory = jax.eval_shape(self.initial_memory, self._pack(variables))
            result = jax.eval_shape(self._apply_body, self._pack(variables), memory, inputs)
        except _MISTAKES as error:
            if takes_vectors(self.body):
                raise
            seen = ", ".join(str(_describe(x)) for x in inputs)
            call = f"({'memory, ' * is_recurrent(self.body)}{seen})"
            raise ValueError(f"{self._name} cannot be called with {call}: {error!r}") from error
        features = jnp.zeros(self._check(memory, result))
        return self._pack(variables) | self._head.init(key, features, extra)["params"]

    def initial_memory(self, params: Params) -> Memory:
        if not is_recurrent(self.body):
            return None
        return trees.as_arrays(self.body.apply(self.variables(params), method="initial_memory"))

    def step(
        self, params: Params, memory: Memory, *inputs: PyTree, extra: jax.Array | None = None
    ) -> tuple[Memory, jax.Array]:
        """The next memory, which is None if `body` has none, and the outputs [size]."""
        memory, features = self._apply_body(params, memory, inputs)
        output: Any = self._head.apply({"params": params}, features.astype(float), extra)
        return memory, output

    def _init_body(self, key: jax.Array, inputs: tuple[PyTree, ...]) -> PyTree:
        def first_step(body: Any) -> PyTree:
            return body(body.initial_memory(), *inputs) if is_recurrent(body) else body(*inputs)

        return linen.meta.unbox(self.body.init(key, method=first_step))

    def _apply_body(self, params: Params, memory: Memory, inputs: tuple[PyTree, ...]) -> PyTree:
        if is_recurrent(self.body):
            return self.body.apply(self.variables(params), memory, *inputs)
        return None, self.body.apply(self.variables(params), *inputs)

    def _pack(self, variables: PyTree) -> Params:
        """An MLP's layers lie beside the head's. Another module's names could clash with those."""
        if type(self.body) is networks.MLP:
            return dict(variables.get("params", {}))
        return {"body": dict(variables)}

    def variables(self, params: Params) -> PyTree:
        """Those of `body`."""
        if type(self.body) is networks.MLP:
            return {"params": params}
        variables = params["body"].items()
        return {k: x if k == "params" else jax.lax.stop_gradient(x) for k, x in variables}

    def _check(self, memory: Memory, result: PyTree) -> tuple[int, ...]:
        """The features' shape."""
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise ValueError(
                f"{self._name} has an initial_memory, so it must return (memory, features), not "
                f"{_describe(result)}."
            )
        after, features = result
        if _describe(after) != _describe(memory):
            raise ValueError(
                f"{self._name} starts with a memory of {_describe(memory)}, and returns one of "
                f"{_describe(after)}. They must be alike."
            )
        if getattr(features, "ndim", None) != 1 or not features.size:
            raise ValueError(
                f"{self._name} must give one vector of features for one observation, not "
                f"{_describe(features)}. jaxrl adds the head."
            )
        return features.shape

    @property
    def _head(self) -> "_Head":
        return _Head(self.joining_sizes, self.size, self.gain)

    @property
    def _name(self) -> str:
        return f"The {self.role}, a {type(self.body).__name__},"


class _Head(linen.Module):
    joining_sizes: tuple[int, ...]
    size: int
    gain: float

    @linen.compact
    def __call__(self, features: jax.Array, extra: jax.Array | None) -> jax.Array:
        if extra is not None:
            features = networks.MLP(self.joining_sizes, name="joining")(features, extra)
        return networks.dense(self.size, "output", self.gain)(features)


def _describe(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda x: f"{x.dtype}{list(x.shape)}", tree)
