"""SAC for several agents."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
from flax import struct

from jaxrl.agents.base import Metrics
from jaxrl.agents.sac import SAC, SACState
from jaxrl.batch import SampleBatch
from jaxrl.multi_agent.environment import MultiAgentEnvironment
from jaxrl.multi_agent.learner import MultiAgentLearner, Seat
from jaxrl.multi_agent.policy import JointPolicy
from jaxrl.policies import MLPPolicy


class IndependentSAC(MultiAgentLearner):
    """Each policy runs SAC on its own agents' rows.

    `buffer_size` and `warmup_steps` are in the unit of `count_steps_by`. With `independent` replay,
    each policy draws `batch_size` rows of its own. With `lockstep`, one draw of `batch_size` steps
    of the environment gives every policy all its agents' rows at those steps.
    """

    learner: SAC = struct.field(default_factory=SAC)

    _LEARNER: ClassVar[type] = SAC
    _SHARED: ClassVar[tuple[str, ...]] = (
        "num_envs",
        "num_steps",
        "num_updates",
        "batch_size",
        "buffer_size",
        "warmup_steps",
    )

    def _seats(self, env: MultiAgentEnvironment, policy: JointPolicy) -> dict[str, Seat]:
        def in_rows(seat: Seat) -> Seat:
            sac, unit, count = seat.learner, self._unit(env), len(seat.agents)
            sized = sac.replace(
                buffer_size=math.ceil(sac.buffer_size / unit) * count,
                warmup_steps=math.ceil(sac.warmup_steps / unit) * count,
                batch_size=sac.batch_size * self._together(seat),
            )
            return seat._replace(learner=sized)

        return {name: in_rows(seat) for name, seat in super()._seats(env, policy).items()}

    def _begin(self, seat: Seat, policy: MLPPolicy, key: jax.Array, like: SampleBatch) -> SACState:
        if not policy.adaptive_scale and not policy.num_choices:
            raise ValueError(
                f"SAC cannot learn how the policy of {seat.agents} explores. Make it with "
                "adaptive_scale=True, or leave it out of policies_to_train."
            )
        return seat.learner._begin(policy, jax.random.split(key), like)

    def _actor(
        self, seat: Seat, state: SACState, key: jax.Array
    ) -> tuple[MLPPolicy, Callable[..., Any]]:
        return seat.learner._explorer(state, jax.random.fold_in(key, seat.number)), lambda x: x

    def _learn(
        self, seat: Seat, state: SACState, batch: SampleBatch, valid: jax.Array, key: jax.Array
    ) -> tuple[SACState, Metrics]:
        shared_key, key = jax.random.split(key)
        own_key, noise_key = jax.random.split(jax.random.fold_in(key, seat.number))
        # The buffers fill in step, so one key finds the same steps in each.
        rows_key = shared_key if self._is_lockstep else own_key
        return seat.learner._learn(state, batch, valid, rows_key, noise_key, self._together(seat))

    @property
    def _is_lockstep(self) -> bool:
        return self.config.replay_mode == "lockstep"

    def _together(self, seat: Seat) -> int:
        return len(seat.agents) if self._is_lockstep else 1
