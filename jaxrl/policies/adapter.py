"""A policy around another, whose memory it keeps as it is."""

from jaxrl._core.types import Memory, Observation
from jaxrl.distributions import Distribution
from jaxrl.policies import base
from jaxrl.policies.base import Policy


class Adapter(Policy):
    """`policy`, on what `convert` makes of an observation, and with `adjust` after it."""

    policy: Policy

    def convert(self, observation: Observation) -> Observation:
        return observation

    def adjust(self, distribution: Distribution) -> Distribution:
        return distribution

    def distribution(self, observation: Observation) -> Distribution:
        return self.adjust(self.policy.distribution(self.convert(observation)))

    def initial_memory(self) -> Memory:
        return self.policy.initial_memory()

    def step(self, memory: Memory, observation: Observation) -> tuple[Memory, Distribution]:
        memory, distribution = base.step(self.policy, memory, self.convert(observation))
        return memory, self.adjust(distribution)
