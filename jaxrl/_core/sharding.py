"""Shards rows over all the devices of a mesh. Without a mesh, nothing is sharded."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding

from jaxrl._core.types import PyTree, Tree


def over(count: int) -> Mesh | None:
    """A mesh of so many of this host's devices. One needs none."""
    if count > len(devices := jax.local_devices()):
        raise ValueError(f"{count} devices are asked for, and JAX sees {len(devices)}.")
    return Mesh(np.array(devices[:count]), "envs") if count > 1 else None


def check(mesh: Mesh | None) -> None:
    if not isinstance(mesh, Mesh | None):
        raise TypeError(f"mesh must be a jax.sharding.Mesh, not {mesh!r}.")
    if mesh is not None and jax.sharding.get_abstract_mesh().explicit_axes:
        raise ValueError(
            "Under jax.set_mesh, the mesh's axes must be Auto: make it with "
            "jax.sharding.Mesh(devices, names), and not jax.make_mesh."
        )


def check_divides(mesh: Mesh | None, name: str, count: int) -> None:
    check(mesh)
    if mesh is not None and count % mesh.size:
        raise ValueError(f"The mesh's {mesh.size} devices must divide {name} ({count}).")


def shard_map(function: Callable[..., PyTree], mesh: Mesh | None) -> Callable[..., PyTree]:
    """Each device calls `function` on its share of the leading axis of every argument.

    XLA cannot divide a physics kernel by itself: it would run every row on every device.
    """
    if mesh is None:
        return function
    rows = jax.P(mesh.axis_names)
    return jax.shard_map(function, mesh=_auto(mesh), in_specs=rows, out_specs=rows, check_vma=False)


def gathered(function: Callable[[PyTree], Tree], rows: PyTree, mesh: Mesh) -> Tree:
    """`shard_map`, for any number of rows, with a copy of the whole result on every device."""
    count = len(jax.tree.leaves(rows)[0])
    spare = -count % mesh.size
    rows = jax.tree.map(lambda x: jnp.pad(x, [(0, spare)] + [(0, 0)] * (x.ndim - 1), "edge"), rows)
    return jax.tree.map(lambda x: x[:count], replicate(shard_map(function, mesh)(rows), mesh))


def shard(tree: Tree, mesh: Mesh | None, axis: int = 0) -> Tree:
    """With a share of every array's `axis` on each device."""
    return tree if mesh is None else _place(tree, mesh, *[None] * axis, mesh.axis_names)


def replicate(tree: Tree, mesh: Mesh | None) -> Tree:
    """Whole on every device."""
    return tree if mesh is None else _place(tree, mesh)


def _place(tree: Tree, mesh: Mesh, *axes: Any) -> Tree:
    return jax.lax.with_sharding_constraint(tree, NamedSharding(_auto(mesh), jax.P(*axes)))


def _auto(mesh: Mesh) -> Mesh:
    """Explicit axes would put shardings in types, and ask users' code to spell them out."""
    return Mesh(mesh.devices, mesh.axis_names, (AxisType.Auto,) * len(mesh.axis_names))
