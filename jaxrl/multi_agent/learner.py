"""A single-agent learner for each policy, on experience that they gather together."""

from __future__ import annotations

import abc
import dataclasses
import logging
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, cast

import jax
import jax.numpy as jnp
from flax import struct
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxrl._core import messages, sharding, trees
from jaxrl._core.types import Action, Memory, Observation, PyTree
from jaxrl.agents import experience, footprint, placement
from jaxrl.agents.base import Agent, Metrics, checked, scan_steps, trained_in
from jaxrl.agents.ppo_state import PPOState
from jaxrl.agents.replay import Replay
from jaxrl.agents.sac import SACState
from jaxrl.batch import SampleBatch
from jaxrl.batch.rollouts import Carry
from jaxrl.multi_agent import rollouts
from jaxrl.multi_agent.config import AgentID, MultiAgentConfig
from jaxrl.multi_agent.environment import MultiAgentEnvironment, check_environment
from jaxrl.multi_agent.policy import JointPolicy, check_config
from jaxrl.multi_agent.spaces import Spaces
from jaxrl.policies import MLPPolicy, NetworkPolicy, Policy

Decoder = Callable[[Action], Action]
"""Makes the environment's action of the one that a policy chose."""
Learner: TypeAlias = Any
"""A `PPO` or a `SAC`, by the subclass."""
LearnerState: TypeAlias = Any
"""The state of a `Learner`, without environments."""

_LOSSES = ("policy_loss", "value_loss", "entropy")
_logger = logging.getLogger(__name__)


class MultiAgentState(struct.PyTreeNode):
    """Everything that a run needs in order to continue. `policy` is its result."""

    policy: JointPolicy
    learners: dict[
        str, LearnerState
    ]  # the state of each policy that is trained, without the policy
    carry: Carry
    returns: dict[str, jax.Array]  # [num_envs * agents] for each policy, of episodes under way
    key: jax.Array

    @property
    def replay(self) -> dict[str, Replay]:
        """The replay buffer of each policy that has one."""
        return {name: x.replay for name, x in self.learners.items() if isinstance(x, SACState)}

    def value(
        self, policy_id: str, observation: Observation, global_state: PyTree = None
    ) -> jax.Array:
        """What that policy's critic makes of one agent's observation. MAPPO's needs both."""
        if policy_id not in self.learners:
            raise KeyError(messages.unknown("trained policy", policy_id, self.learners))
        state = self.state_of(policy_id)
        if not isinstance(state, PPOState) or state.global_normalizer is None:
            return state.value(observation)
        if global_state is None:
            raise ValueError(
                "A central critic needs the global_state too or, where the environment has none, "
                "all the agents' observations."
            )
        return state.value(observation, rollouts.as_vector(global_state))

    def state_of(self, name: str) -> LearnerState:
        """The state of that policy's learner."""
        return self.learners[name].replace(policy=self.policy.policies[name])


class Trainee(NamedTuple):
    """One policy that is trained."""

    learner: Learner  # with this policy's hyperparameters
    number: int  # among the policies
    agents: list[AgentID]


class MultiAgentLearner(Agent[MultiAgentEnvironment, MultiAgentState]):
    """Trains the policies of `config` with `learner`, whose hyperparameters each may override."""

    config: MultiAgentConfig = struct.field(pytree_node=False)
    learner: Learner
    learning_rate_scale: float = struct.field(default=1.0, kw_only=True, repr=False)

    learner_class: ClassVar[type]
    shared_hyperparameters: ClassVar[
        tuple[str, ...]
    ]  # the hyperparameters that no policy can override
    has_central_critic: ClassVar[bool] = False

    def init(
        self,
        env: MultiAgentEnvironment,
        key: jax.Array,
        policies: Mapping[str, Policy] | None = None,
    ) -> MultiAgentState:
        """A state whose policies are `policies`, where it has them, and otherwise untrained."""
        check_environment(env)
        self.check_hyperparameters(at_run_time=True)
        return self._init(env, key, policies or {})

    @checked()
    @jax.jit
    def step(
        self, env: MultiAgentEnvironment, state: MultiAgentState
    ) -> tuple[MultiAgentState, Metrics]:
        """One iteration. Each metric is a mean, and is also given by policy, as `entropy/<id>`."""
        rollouts.check(env, state.policy)
        state = trained_in(env, state)
        key, actor_key, collect_key, fit_key = jax.random.split(state.key, 4)
        trainees, policy = self.trainees(env, state.policy), state.policy
        if trainees.keys() != state.learners.keys():
            raise ValueError(f"The state trains {list(state.learners)}, and not {list(trainees)}.")
        if (mapping := {x: self.config.policy_of(x) for x in env.agents}) != dict(policy.mapping):
            raise ValueError(f"The state maps {dict(policy.mapping)}, and the config {mapping}.")
        actors = {
            x: self.actor(trainee, state.state_of(x), actor_key) for x, trainee in trainees.items()
        }
        acting = policy.replace(policies=policy.policies | {x: actors[x][0] for x in actors})
        decoders = {name: decode for name, (_, decode) in actors.items()}
        carry, batches, valid = self._collect(env, acting, state.carry, collect_key, decoders)

        policies, learners, losses = dict(policy.policies), {}, {}
        for name, trainee in trainees.items():
            rows = batches[name], rollouts.for_each(trainee.agents, valid)
            memory = jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), state.carry.memory[name])
            learned, losses[name] = self.learn(
                trainee, state.state_of(name), *rows, fit_key, memory
            )
            policies[name], learners[name] = learned.policy, learned.replace(policy=None)

        returns, metrics = _episode_metrics(state.returns, batches, self.learner.num_envs)
        state = MultiAgentState(policy.replace(policies=policies), learners, carry, returns, key)
        metrics = sharding.replicate(metrics | _loss_metrics(losses), self._mesh)
        return placement.shard_state(state, self._mesh), metrics

    @checked(at_run_time=True)
    @jax.jit(static_argnames="num_iterations")
    def train(
        self, env: MultiAgentEnvironment, state: MultiAgentState, num_iterations: int
    ) -> tuple[MultiAgentState, Metrics]:
        """`step`, scanned. Each metric has shape [num_iterations]."""
        return scan_steps(self, env, state, num_iterations)

    def steps_per_iteration(self, env: MultiAgentEnvironment) -> int:
        """In the unit of `count_steps_by`."""
        return self.learner.num_envs * self.learner.num_steps * self.step_weight(env)

    @abc.abstractmethod
    def init_learner(
        self, trainee: Trainee, policy: NetworkPolicy, key: jax.Array, like: SampleBatch
    ) -> LearnerState:
        """The learner's state, for batches of the shape of `like`."""

    @abc.abstractmethod
    def actor(
        self, trainee: Trainee, state: LearnerState, key: jax.Array
    ) -> tuple[Policy, Decoder]:
        """The policy that gathers experience, and what makes the environment's action of its."""

    @abc.abstractmethod
    def learn(
        self,
        trainee: Trainee,
        state: LearnerState,
        batch: SampleBatch,
        valid: jax.Array,
        key: jax.Array,
        memory: Memory,
    ) -> tuple[LearnerState, Metrics]:
        """Every policy is given the same key. `memory` is its agents' before the batch."""

    @property
    def _mesh(self) -> Mesh | None:
        return getattr(self.learner, "mesh", None)

    def step_weight(self, env: MultiAgentEnvironment) -> int:
        """What one step of the environment counts for."""
        return len(env.agents) if self.config.count_steps_by == "agent_steps" else 1

    def check_hyperparameters(self, at_run_time: bool = False) -> None:
        self.validate()
        self.learner.check_hyperparameters(at_run_time)
        for name in self.config.policies:
            if own := self._overrides(name):  # which are static, so they have values now
                try:
                    self.learner.replace(**own).check_hyperparameters()
                except ValueError as error:
                    raise ValueError(f"In the config of policy {name!r}: {error}") from None

    def scale_learning_rate(self, factor: ArrayLike) -> Self:
        return self.replace(learning_rate_scale=self.learning_rate_scale * factor)

    def validate(self) -> None:
        check_config(self.config)
        if not isinstance(self.learner, self.learner_class):
            raise TypeError(
                f"learner must be a {self.learner_class.__name__}, not {self.learner!r}."
            )

    def _learner_of(self, name: str) -> Learner:
        learner = self.learner.replace(**self._overrides(name))
        return learner.replace(learning_rate=learner.learning_rate * self.learning_rate_scale)

    def _overrides(self, name: str) -> dict[str, object]:
        """The hyperparameters in which a policy differs from `learner`."""
        spec, changes = self.config.policies[name], {}
        if spec.policy_class in (None, MLPPolicy):  # otherwise its config is for its class
            given = spec.config or {}
            changes = {k: tuple(x) if isinstance(x, list) else x for k, x in given.items()}
        known = [x.name for x in dataclasses.fields(self.learner) if x.name != "_class"]
        for key in changes:
            if key not in known:
                cause = messages.unknown("hyperparameter", key, known)
                raise ValueError(f"In the config of policy {name!r}: {cause}")
            if key in self.shared_hyperparameters:
                raise ValueError(f"Policy {name!r} cannot have its own {key}: all share one.")
            if isinstance(changes[key], str) and not isinstance(getattr(self.learner, key), str):
                raise ValueError(f"The {key} of policy {name!r} is text: {changes[key]!r}.")
        return changes

    def trainees(self, env: MultiAgentEnvironment, policy: JointPolicy) -> dict[str, Trainee]:
        trainees = {}
        for number, (name, agents) in enumerate(sorted(policy.groups().items())):
            if not self.config.trains(name):
                continue
            if not isinstance(policy.policies[name], NetworkPolicy):
                raise ValueError(
                    f"Only a NetworkPolicy can be trained, and {name!r} is a "
                    f"{type(policy.policies[name]).__name__}. Leave it out of policies_to_train."
                )
            trainees[name] = Trainee(self._learner_of(name), number, agents)
        return trainees

    @jax.jit
    def _init(
        self, env: MultiAgentEnvironment, key: jax.Array, given: Mapping[str, Policy]
    ) -> MultiAgentState:
        def network(name: str, spaces: Spaces, key: jax.Array) -> NetworkPolicy:
            return self._learner_of(name).init_policy(*spaces, key)

        for name in self.config.policies:
            footprint.check(self._learner_of(name), env.as_single_agent())
        policy_key, start_key, critic_key, key = jax.random.split(key, 4)
        policy = JointPolicy.create_with(env, self.config, policy_key, given, network)
        carry = Carry.start(
            env.as_single_agent(), start_key, self.learner.num_envs, mesh=self._mesh
        )
        memory = trees.repeat(rollouts.initial_memory(policy), self.learner.num_envs)
        carry = carry.replace(memory=memory)
        if not (trainees := self.trainees(env, policy)) and self.config.policies_to_train:
            _logger.warning("No agent follows any of policies_to_train, so no policy will learn.")
        _, like, _ = jax.eval_shape(lambda: self._collect(env, policy, carry, key, {}))
        learners = {}
        for name, trainee in trainees.items():
            own_key = jax.random.fold_in(critic_key, trainee.number)
            own = self.init_learner(
                trainee, cast(NetworkPolicy, policy.policies[name]), own_key, like[name]
            )
            learners[name] = own.replace(policy=None)
        returns = {name: jnp.zeros(batch.shape[0]) for name, batch in like.items()}
        state = MultiAgentState(trees.as_arrays(policy), learners, carry, returns, key)
        return placement.shard_state(state, self._mesh)

    def _collect(
        self,
        env: MultiAgentEnvironment,
        policy: JointPolicy,
        carry: Carry,
        key: jax.Array,
        decoders: Mapping[str, Decoder],
    ) -> tuple[Carry, dict[str, SampleBatch], jax.Array]:
        """Also which steps [num_envs, num_steps] are usable."""
        settings = self.learner.num_steps, False, self._mesh, decoders, self.has_central_critic
        carry, steps = rollouts.run(env, policy, carry, key, *settings)
        return carry, rollouts.by_policy(env, policy, steps), experience.usable_rows(steps)


def _episode_metrics(
    returns: dict[str, jax.Array], batches: dict[str, SampleBatch], num_envs: int
) -> tuple[dict[str, jax.Array], Metrics]:
    found = {x: experience.episode_metrics(returns[x], batch) for x, batch in batches.items()}
    counts = {name: len(x) // num_envs for name, x in returns.items()}  # of agents
    means = {name: own["episode_return"] for name, (_, own) in found.items()}
    name, (_, any_one) = next(iter(found.items()))
    metrics = {x: any_one[x] // counts[name] for x in ("episodes", "diverged")}
    total = jnp.stack([counts[x] * means[x] for x in means]).sum()
    metrics["episode_return"] = total / sum(counts.values())
    metrics |= {f"episode_return/{x}": mean for x, mean in means.items()}
    return {x: own for x, (own, _) in found.items()}, metrics


def _loss_metrics(losses: dict[str, Metrics]) -> Metrics:
    metrics = dict.fromkeys(_LOSSES, jnp.zeros(()))  # if nothing is trained
    for policy, own in losses.items():
        for name, value in own.items():
            metrics[f"{name}/{policy}"] = value
            metrics[name] = metrics.get(name, 0) + value / len(losses)
    return metrics
