"""Several agents in one environment: RLlib's configuration, and what it takes to run it."""

from jaxrl.multi_agent.environment import MultiAgentEnvironment
from jaxrl.multi_agent.policy import JointPolicy
from jaxrl.multi_agent.rollouts import rollout
from jaxrl.multi_agent.splitting import split

__all__ = ["JointPolicy", "MultiAgentEnvironment", "rollout", "split"]
