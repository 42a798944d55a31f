"""SAC for several agents."""

from __future__ import annotations

import math
from typing import ClassVar

import jax
from flax import struct

from jaxrl._core.types import Memory
from jaxrl.agents.base import Metrics
from jaxrl.agents.sac import SAC, SACState
from jaxrl.batch import SampleBatch
from jaxrl.multi_agent.environment import MultiAgentEnvironment
from jaxrl.multi_agent.learner import Decoder, MultiAgentLearner, Trainee
from jaxrl.multi_agent.policy import JointPolicy
from jaxrl.policies import NetworkPolicy


class IndependentSAC(MultiAgentLearner):
    """Each policy runs SAC on its own agents' rows.

    `buffer_size` and `warmup_steps` are in the unit of `count_steps_by`. With `independent` replay,
    each policy draws `batch_size` rows of its own. With `lockstep`, one draw of `batch_size` steps
    of the environment gives every policy all its agents' rows at those steps.
    """

    learner: SAC = struct.field(default_factory=SAC)

    learner_class: ClassVar[type] = SAC
    shared_hyperparameters: ClassVar[tuple[str, ...]] = (
        "num_envs",
        "num_steps",
        "num_updates",
        "batch_size",
        "buffer_size",
        "warmup_steps",
        "mesh",
    )

    def trainees(self, env: MultiAgentEnvironment, policy: JointPolicy) -> dict[str, Trainee]:
        def in_rows(trainee: Trainee) -> Trainee:
            sac, unit, count = trainee.learner, self.step_weight(env), len(trainee.agents)
            sized = sac.replace(
                buffer_size=math.ceil(sac.buffer_size / unit) * count,
                warmup_steps=math.ceil(sac.warmup_steps / unit) * count,
                batch_size=sac.batch_size * self._group_size(trainee),
            )
            return trainee._replace(learner=sized)

        return {name: in_rows(trainee) for name, trainee in super().trainees(env, policy).items()}

    def init_learner(
        self, trainee: Trainee, policy: NetworkPolicy, key: jax.Array, like: SampleBatch
    ) -> SACState:
        if not policy.adaptive_scale and not any(policy.choices):
            raise ValueError(
                f"SAC cannot learn how the policy of {trainee.agents} explores. Make it with "
                "adaptive_scale=True, or leave it out of policies_to_train."
            )
        return trainee.learner.init_learner(policy, jax.random.split(key), like)

    def actor(
        self, trainee: Trainee, state: SACState, key: jax.Array
    ) -> tuple[NetworkPolicy, Decoder]:
        return trainee.learner.behavior_policy(
            state, jax.random.fold_in(key, trainee.number)
        ), lambda x: x

    def learn(
        self,
        trainee: Trainee,
        state: SACState,
        batch: SampleBatch,
        valid: jax.Array,
        key: jax.Array,
        memory: Memory,
    ) -> tuple[SACState, Metrics]:
        shared_key, key = jax.random.split(key)
        own_key, noise_key = jax.random.split(jax.random.fold_in(key, trainee.number))
        # The buffers fill in step, so one key finds the same steps in each.
        rows_key = shared_key if self._is_lockstep else own_key
        return trainee.learner.learn(
            state, batch, valid, rows_key, noise_key, self._group_size(trainee)
        )

    @property
    def _is_lockstep(self) -> bool:
        return self.config.replay_mode == "lockstep"

    def _group_size(self, trainee: Trainee) -> int:
        return len(trainee.agents) if self._is_lockstep else 1
