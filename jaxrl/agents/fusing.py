"""Runs a learner's own `MLP`s as CPU kernels, wherever it maps them over rows."""

from __future__ import annotations

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxrl import networks
from jaxrl._core.types import Memory, Params, PyTree, Tree
from jaxrl.policies import MLPPolicy, NetworkPolicy
from jaxrl.policies.network import Network

_WIDEST = 256  # XLA does as well on larger layers


def of_state(state: Tree, mesh: Mesh | None) -> Tree:
    """A learner's state, to compute with under `vmap`. It is not one to keep."""
    own: Any = state
    if mesh is not None:  # XLA cannot divide a kernel among devices
        return state
    critic = dataclasses.replace(own.critic, network=_Network(**vars(own.critic.network)))
    return own.replace(policy=of_policy(own.policy, mesh), critic=critic)


def of_policy(policy: NetworkPolicy, mesh: Mesh | None) -> NetworkPolicy:
    if mesh is not None or type(policy) not in (NetworkPolicy, MLPPolicy):
        return policy
    return _Policy(**{name: x for name, x in vars(policy).items() if name != "_class"})


class _Policy(NetworkPolicy):
    def network(self, gain: float = 1.0) -> Network:
        return _Network(**vars(super().network(gain)))


class _Network(Network):
    def step(
        self, params: Params, memory: Memory, *inputs: PyTree, extra: jax.Array | None = None
    ) -> tuple[Memory, jax.Array]:
        body: Any = self.body
        if extra is None and type(body) in (networks.MLP, networks.NormalizedMLP):
            x, own = networks.ravel(inputs), self.variables(params).get("params")
            layers = [
                *(own[f"hidden_{i}"] for i in range(len(body.hidden_sizes))),
                params["output"],
            ]
            weights = [(layer["kernel"], layer["bias"]) for layer in layers]
            sizes = len(x), *body.hidden_sizes, self.size
            is_single = all(x.dtype == jnp.float32 for x in jax.tree.leaves((x, weights)))
            if is_single and min(sizes) > 0 and max(sizes) <= _WIDEST:
                return None, self._perceptron(sizes, params, weights, x)
        return super().step(params, memory, *inputs, extra=extra)

    def _perceptron(
        self, sizes: tuple[int, ...], params: Params, weights: PyTree, x: jax.Array
    ) -> jax.Array:
        from jaxrl.fuse import perceptron, perceptron_ir  # which import LLVM

        body: Any = self.body
        epsilon = networks.NORM_EPSILON if type(body) is networks.NormalizedMLP else None
        layers = perceptron_ir.Layers(sizes, body.activation, epsilon)

        def by_xla(params: Params, _: PyTree, x: jax.Array) -> jax.Array:
            return Network.step(self, params, None, x)[1]

        def by_kernel(_: Params, weights: PyTree, x: jax.Array) -> jax.Array:
            return perceptron.apply(layers, weights, x)

        def on_rows(_: int, is_mapped: PyTree, *args: PyTree) -> tuple[jax.Array, bool]:
            axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(is_mapped))
            mapped = jax.vmap(by_xla, axes)
            if any(jax.tree.leaves(is_mapped[:2])):
                return mapped(*args), True
            return jax.lax.platform_dependent(*args, cpu=by_kernel, default=mapped), True

        on_row = jax.custom_batching.custom_vmap(by_xla)
        on_row.def_vmap(on_rows)
        return on_row(params, weights, x)
