"""Where a learner's state lies on a mesh."""

import jax
from jax.sharding import Mesh

from jaxrl._core import sharding
from jaxrl._core.types import PyTree
from jaxrl.agents.replay import Replay


def shard_state(state: PyTree, mesh: Mesh | None) -> PyTree:
    """Each device has its own environments and their transitions, and a copy of all else."""

    def place(part: PyTree) -> PyTree:
        return part.shard(mesh) if isinstance(part, Replay) else sharding.replicate(part, mesh)

    carry, returns = sharding.shard((state.carry, state.returns), mesh)
    shared = state.replace(carry=None, returns=None)
    shared = jax.tree.map(place, shared, is_leaf=lambda x: isinstance(x, Replay))
    return shared.replace(carry=carry, returns=returns)
