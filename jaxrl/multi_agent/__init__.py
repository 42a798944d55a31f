"""Several agents in one environment: RLlib's configuration, split tasks, and their learners."""

from jaxrl.multi_agent.environment import MultiAgentEnvironment
from jaxrl.multi_agent.learner import MultiAgentState
from jaxrl.multi_agent.policy import JointPolicy
from jaxrl.multi_agent.ppo import MAPPO, IndependentPPO
from jaxrl.multi_agent.rollouts import rollout
from jaxrl.multi_agent.sac import IndependentSAC
from jaxrl.multi_agent.splitting import split

__all__ = [
    "MAPPO",
    "IndependentPPO",
    "IndependentSAC",
    "JointPolicy",
    "MultiAgentEnvironment",
    "MultiAgentState",
    "rollout",
    "split",
]
