"""Hyperparameters that cannot work are refused before anything runs."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.agents import MAPPO, PPO, SAC, SVG, IndependentPPO, IndependentSAC
from tests.agents.probes import AGENTS, probe
from tests.multi_agent.games import Signs, config
from tests.toys import Constant

KEY = jax.random.key(0)
TEAMS = {PPO: (IndependentPPO, MAPPO), SAC: (IndependentSAC,), SVG: ()}


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        *((kind, "gamma", x) for kind in (PPO, SAC, SVG) for x in (1.5, -0.1, np.nan, "0.9")),
        *((kind, "learning_rate", x) for kind in (PPO, SAC, SVG) for x in (-1e-3, np.inf)),
        *((kind, "hidden_sizes", x) for kind in (PPO, SAC, SVG) for x in ((64, 0), (1.5,), 64)),
        *((kind, "num_envs", x) for kind in (PPO, SAC, SVG) for x in (0, 32.0)),
        (PPO, "gamma", jnp.array([0.9, 1.5])),
        (PPO, "gae_lambda", 2),
        (PPO, "clip", 0),
        (PPO, "entropy_cost", -1),
        (PPO, "max_grad_norm", -1),
        (SAC, "target_rate", 1.1),
        (SAC, "target_entropy", -np.inf),
        (SAC, "initial_temperature", 0),
        (SAC, "warmup_steps", -1),
        (SVG, "warmup_steps", -1),
        (SVG, "early_entropy", -1),
        (SVG, "critic_sizes", (0,)),
    ],
)
def test_every_learner_refuses_a_value_out_of_range(kind, name, value):
    learner = kind(**{name: value})
    with pytest.raises(ValueError, match=f"{name} must be"):
        learner.init(probe(), KEY)
    for team in TEAMS[kind]:
        with pytest.raises(ValueError, match=f"{name} must be"):
            team(config(), learner).init(Signs(), KEY)


def test_a_later_change_and_a_policys_own_value_are_checked():
    agent = PPO(gamma=1.5)
    for call in (lambda: agent.step(probe(), None), lambda: agent.train(probe(), None, 1)):
        with pytest.raises(ValueError, match=r"gamma must be between 0 and 1, not 1\.5"):
            call()
    block = jaxrl.MultiAgentConfig.from_dict(
        {"policies": {"default_policy": [None, None, None, {"gamma": 1.5}]}}
    )
    with pytest.raises(ValueError, match="policy 'default_policy': gamma must be"):
        MAPPO(block).init(Signs(), KEY)


def test_a_sweep_is_checked_when_it_runs():
    start = jax.jit(jax.vmap(lambda x: AGENTS["ppo"].replace(gamma=x).init(probe(), KEY).key))
    jax.block_until_ready(start(jnp.array([0.9, 1.0])))
    with pytest.raises(Exception, match=r"gamma must be between 0 and 1, not 1\.5"):
        jax.block_until_ready(start(jnp.array([0.9, 1.5])))


def test_the_losses_of_a_policy_that_is_not_finite_are_not_0():
    agent = AGENTS["ppo"]
    state = agent.init(probe(), KEY)
    broken = state.policy.replace(log_scale=state.policy.log_scale * jnp.nan)
    _, metrics = agent.replace(learning_rate=0.0).step(probe(), state.replace(policy=broken))
    assert np.isnan([metrics["policy_loss"], metrics["value_loss"]]).all()


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [
        *((kind, name, 10**12) for kind in (PPO, SAC, SVG) for name in ("num_envs", "num_steps")),
        *((kind, "hidden_sizes", (10**7, 10**7)) for kind in (PPO, SAC, SVG)),
        (SVG, "critic_sizes", (10**7, 10**7)),
        *(
            (kind, name, 10**13)
            for kind in (SAC, SVG)
            for name in ("buffer_size", "batch_size", "num_updates")
        ),
        (PPO, "num_epochs", 10**30),
    ],
)
def test_what_cannot_fit_in_memory_is_refused(kind, name, value):
    learner = kind(**{name: value})
    with pytest.raises(ValueError, match=f"GB of memory.*{name}"):
        learner.init(probe(), KEY)
    for team in TEAMS[kind][:1]:
        with pytest.raises(ValueError, match=f"GB of memory.*{name}"):
            team(config(), learner).init(Signs(), KEY)


def test_a_rollout_that_cannot_fit_in_memory_is_refused():
    with pytest.raises(ValueError, match=r"GB of memory.*num_envs"):
        jaxrl.rollout(probe(), Constant(), KEY, num_envs=10**12)


def test_a_change_to_an_environment_that_is_no_pytree_is_seen():
    class Plain:
        def __init__(self):
            self.settings = {"pay": np.ones(1)}
            self.reset, self.action_spec = probe().reset, probe().action_spec

        def step(self, state, action):
            state, timestep = probe().step(state, action)
            return state, timestep._replace(reward=self.settings["pay"][0])

    env, policy = Plain(), Constant()
    for pay in (1, 2):
        env.settings["pay"][0] = pay
        assert jaxrl.rollout(env, policy, KEY, 1, 1)["rewards"] == pay
