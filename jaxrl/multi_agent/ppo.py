"""PPO for several agents: independent (de Witt et al., 2020), or MAPPO (Yu et al., 2022)."""

from __future__ import annotations

from typing import ClassVar

import jax
from flax import struct

from jaxrl._core.types import Memory
from jaxrl.agents import experience, squashing
from jaxrl.agents.base import Metrics
from jaxrl.agents.ppo import PPO
from jaxrl.agents.ppo_state import PPOState
from jaxrl.batch import SampleBatch
from jaxrl.multi_agent.learner import Decoder, MultiAgentLearner, Trainee
from jaxrl.policies import NetworkPolicy


class _MultiPPO(MultiAgentLearner):
    learner: PPO = struct.field(default_factory=PPO)

    learner_class: ClassVar[type] = PPO
    shared_hyperparameters: ClassVar[tuple[str, ...]] = ("num_envs", "num_steps", "mesh")

    def init_learner(
        self, trainee: Trainee, policy: NetworkPolicy, key: jax.Array, like: SampleBatch
    ) -> PPOState:
        global_size = like["global_state"].shape[-1] if self.has_central_critic else 0
        seen = experience.one_observation(like)
        return trainee.learner.init_learner(policy, key, seen, like.shape[0], global_size)

    def actor(
        self, trainee: Trainee, state: PPOState, key: jax.Array
    ) -> tuple[NetworkPolicy, Decoder]:
        return squashing.unsquashed(state.policy)

    def learn(
        self,
        trainee: Trainee,
        state: PPOState,
        batch: SampleBatch,
        valid: jax.Array,
        key: jax.Array,
        memory: Memory,
    ) -> tuple[PPOState, Metrics]:
        key = jax.random.fold_in(key, trainee.number)
        return trainee.learner.learn(state, batch, valid, key, memory)


class IndependentPPO(_MultiPPO):
    """Each policy runs PPO on its own agents' rows, with a critic that sees what they see."""


class MAPPO(_MultiPPO):
    """As `IndependentPPO`, with critics that see the global state too. Policies still do not."""

    has_central_critic: ClassVar[bool] = True
