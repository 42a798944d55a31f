"""A critic's network, and what it sees: the whole observation, even if the actor does not."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Self

import jax
from flax import linen

from jaxrl import networks
from jaxrl._core.types import Memory, Observation, Params, PyTree
from jaxrl.policies import NetworkPolicy, Normalizer, network
from jaxrl.policies.network import Network
from jaxrl.policies.view import View


@dataclasses.dataclass(frozen=True)
class Critic:
    """The static part of a critic. Its weights, and any normaliser of its own, are in the state."""

    network: Network
    view: View

    @classmethod
    def of(
        cls,
        module: linen.Module,
        policy: NetworkPolicy,
        observation: Observation,
        joining_sizes: Sequence[int] = (),
    ) -> Self:
        """For observations like that one. `joining_sizes` are as in `Network`."""
        view = View.of(observation, network.takes_vectors(module))
        if view.is_vector and dict(view.layout) == dict(policy.layout):
            view = View(policy.layout)
        return cls(Network("critic", module, 1, joining_sizes=tuple(joining_sizes)), view)

    def new_normalizer(self, policy: NetworkPolicy) -> Normalizer | None:
        """None if the policy's will do."""
        return None if self.view.layout == policy.layout else Normalizer.create((self.view.size,))

    def init(self, key: jax.Array, *others: PyTree, extra: jax.Array | None = None) -> Params:
        """The weights, for an observation and then `others`, such as an action."""
        seen = self.view.inputs(Normalizer.create((self.view.size,)), self.view.zeros())
        inputs, extra = self._arguments((seen, *others), extra)
        return {"params": self.network.init(key, *inputs, extra=extra)}

    def initial_memory(self, params: Params) -> Memory:
        return self.network.initial_memory(params["params"])

    def step(
        self, params: Params, memory: Memory, *inputs: PyTree, extra: jax.Array | None = None
    ) -> tuple[Memory, jax.Array]:
        """The next memory, and the value. `extra` is a vector besides the observation."""
        inputs, extra = self._arguments(inputs, extra)
        memory, output = self.network.step(params["params"], memory, *inputs, extra=extra)
        return memory, output[0]

    def _arguments(
        self, inputs: tuple[PyTree, ...], extra: jax.Array | None
    ) -> tuple[tuple[PyTree, ...], jax.Array | None]:
        """jaxrl's own modules take anything, so they need no further layers for `extra`."""
        return (((inputs, extra),), None) if self.view.is_vector else (inputs, extra)


def default_module(
    policy: NetworkPolicy, actor: linen.Module | None, otherwise: networks.MLP
) -> linen.Module:
    """One that knows no less than the policy, whose learner was given `actor`."""
    if policy.has_memory and not policy.view.is_partial:
        return policy.actor
    return policy.actor if actor is None and type(policy.actor) is networks.MLP else otherwise
