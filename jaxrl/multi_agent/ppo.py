"""PPO for several agents: independent (de Witt et al., 2020), or MAPPO (Yu et al., 2022)."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import jax
from flax import struct

from jaxrl.agents import squashing
from jaxrl.agents.base import Metrics
from jaxrl.agents.ppo import PPO, PPOState
from jaxrl.batch import SampleBatch
from jaxrl.multi_agent.learner import MultiAgentLearner, Seat
from jaxrl.policies import MLPPolicy


class _MultiPPO(MultiAgentLearner):
    learner: PPO = struct.field(default_factory=PPO)

    _LEARNER: ClassVar[type] = PPO
    _SHARED: ClassVar[tuple[str, ...]] = ("num_envs", "num_steps", "mesh")

    def _begin(self, seat: Seat, policy: MLPPolicy, key: jax.Array, like: SampleBatch) -> PPOState:
        global_size = like["global_state"].shape[-1] if self._IS_CENTRAL else 0
        return seat.learner._begin(policy, key, global_size)

    def _actor(
        self, seat: Seat, state: PPOState, key: jax.Array
    ) -> tuple[MLPPolicy, Callable[..., Any]]:
        return squashing.apart(state.policy)

    def _learn(
        self, seat: Seat, state: PPOState, batch: SampleBatch, valid: jax.Array, key: jax.Array
    ) -> tuple[PPOState, Metrics]:
        return seat.learner._learn(state, batch, valid, jax.random.fold_in(key, seat.number))


class IndependentPPO(_MultiPPO):
    """Each policy runs PPO on its own agents' rows, with a critic that sees what they see."""


class MAPPO(_MultiPPO):
    """As `IndependentPPO`, with critics that see the global state too. Policies still do not."""

    _IS_CENTRAL: ClassVar[bool] = True
