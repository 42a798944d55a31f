"""Dataset aggregation (Ross et al., 2011): a policy learns to act as a better-informed one does."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from flax import linen, struct
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxrl import networks
from jaxrl._core import quick_keys, sharding, trees
from jaxrl._core.types import Action, EnvLike, Memory, Observation, Params, PyTree
from jaxrl.agents import (
    experience,
    footprint,
    hyperparameters,
    minibatches,
    placement,
    recipe,
    soap,
)
from jaxrl.agents.base import Agent, Metrics, checked, trained_in
from jaxrl.agents.hyperparameters import Range
from jaxrl.agents.losses import masked_mean
from jaxrl.batch import rollouts
from jaxrl.batch.rollouts import Actor, Carry
from jaxrl.control import Environment, EnvState, wrapper_specs
from jaxrl.control.checks import conform_action
from jaxrl.policies import NetworkPolicy, Policy, network
from jaxrl.policies.base import step as policy_step
from jaxrl.policies.heads import Head
from jaxrl.wrappers.base import innermost

_LEAST_SCALE = 0.05  # of the student's noise, before tanh


class DAggerState(struct.PyTreeNode):
    """Everything that a run of DAgger needs in order to continue.

    Attributes:
      policy: the student, which is the run's result.
      opt_state: the optimiser's.
      carry: the environments, with the teacher's memory.
      returns: [num_envs], so far, of the episodes under way.
      key: uint32 [2], for the next iteration.
    """

    policy: NetworkPolicy
    opt_state: soap.SoapState
    carry: Carry
    returns: jax.Array
    key: jax.Array


class DAgger(Agent[Environment, DAggerState]):
    """Distils a teacher that sees the task's observation into a policy that sees the wrapped one.

    An iteration takes `num_envs * num_steps` steps, and fits the student once to the teacher's
    mode at each. New steps are cheap, so none is kept. The student's spread is its mean error.

    Attributes:
      teacher: it has the wrappers of the environment, but for `pixels` and `stack_observations`.
        Without one, `jaxrl.train` first trains it.
      learning_rate: SOAP's.
      teacher_share: of the steps, at which the teacher acts and not the student. It anneals with
        the learning rate.
      mesh: shards the environments and each minibatch over its devices.
      actor: a Linen module from an observation to features. The default is a `networks.CNN` if
        there are images, and otherwise a `networks.MLP`.
      actor_keys: the keys of the observation that the student sees.
    """

    teacher: Policy | None = struct.field(default=None, repr=False)
    learning_rate: float = 6e-3
    teacher_share: float = 0.5
    num_envs: int = struct.field(pytree_node=False, default=256)
    num_steps: int = struct.field(pytree_node=False, default=8)
    num_minibatches: int = struct.field(pytree_node=False, default=32)
    mesh: Mesh | None = struct.field(pytree_node=False, default=None, kw_only=True)
    actor: linen.Module | None = struct.field(pytree_node=False, default=None, kw_only=True)
    actor_keys: tuple[str, ...] | None = struct.field(pytree_node=False, default=None, kw_only=True)

    hyperparameter_ranges: ClassVar[Mapping[str, Range]] = hyperparameters.FLOATS

    @checked(at_run_time=True)
    @jax.jit
    def init(self, env: Environment, key: jax.Array) -> DAggerState:
        teacher = _check_teacher(self.teacher, env)
        footprint.check(self, env)
        policy_key, start_key, age_key, key = jax.random.split(quick_keys.of(key), 4)
        carry = Carry.start(env, start_key, self.num_envs, mesh=self.mesh, policy=teacher)
        # Cutting the first episodes short gives every later iteration all parts of an episode.
        ages = jax.random.randint(age_key, (self.num_envs,), 0, env.step_limit, jnp.int32)
        carry = carry.replace(state=carry.state.replace(step_count=ages))
        observation = jax.tree.map(lambda x: x[0], carry.observation)
        has_images = any(map(networks.is_image, jax.tree.leaves(observation)))
        actor = self.actor or (networks.CNN() if has_images else networks.MLP((128, 128), "relu"))
        policy = NetworkPolicy.of(
            actor, observation, env.action_spec(), policy_key, actor_keys=self.actor_keys
        )
        policy = policy.replace(normalizer=policy.normalizer.unitless(), wrappers=env.wrappers)
        opt_state, returns = soap.init(policy.params), jnp.zeros(self.num_envs)
        state = DAggerState(policy, opt_state, carry, returns, jax.random.key_data(key))
        return placement.shard_state(state, self.mesh)

    @checked()
    @jax.jit
    def step(self, env: Environment, state: DAggerState) -> tuple[DAggerState, Metrics]:
        """One iteration. The `policy_loss` is the squared error of actions scaled to [-1, 1]."""
        state = trained_in(env, state)
        key, act_key, deal_key = jax.random.split(quick_keys.wrap(state.key), 3)
        actor = self._mixture(env, state.policy)
        carry, batch = rollouts.run(env, actor, state.carry, act_key, self.num_steps, self.mesh)
        returns, metrics = experience.episode_metrics(state.returns, batch)
        valid, seen = experience.usable_rows(batch), batch["obs"]["student"]
        policy = state.policy
        policy = policy.replace(normalizer=policy.view.update(policy.normalizer, seen, valid))

        rows = jax.tree.map(
            lambda x: jax.lax.collapse(x, 0, 2), (seen, batch["actions"]["label"], valid)
        )
        picks, take = minibatches.deal(rows, deal_key, 1, self.num_minibatches)

        def loss(params: Params, picks: jax.Array) -> tuple[jax.Array, list[jax.Array]]:
            *rows, valid = take(picks)
            each = jax.vmap(functools.partial(_errors, policy.replace(params=params)))(*rows)
            losses, errors = zip(*jax.tree.map(lambda x: masked_mean(x, valid), each), strict=True)
            return jnp.stack(losses).mean(), list(errors)

        params, opt_state, errors = soap.descend(
            loss, policy.params, state.opt_state, picks, self.learning_rate
        )
        scales = (jnp.log(jnp.maximum(jnp.sqrt(x), _LEAST_SCALE)) for x in errors)
        log_scale = jax.tree.map(jnp.full_like, policy.log_scale, policy.action_of(scales))
        policy = policy.replace(params=params, log_scale=log_scale)
        metrics |= experience.nan_unless_finite(policy, {"policy_loss": jnp.stack(errors).mean()})
        state = DAggerState(policy, opt_state, carry, returns, jax.random.key_data(key))
        return placement.shard_state(state, self.mesh), sharding.replicate(metrics, self.mesh)

    def recipe(self, env: EnvLike, given: Mapping[str, Any]) -> dict[str, object]:
        return recipe.for_dagger(env, given)

    def scale_learning_rate(self, factor: ArrayLike) -> Self:
        share = factor * self.teacher_share
        return super().scale_learning_rate(factor).replace(teacher_share=share)

    def validate(self) -> None:
        for name in ("num_envs", "num_steps", "num_minibatches"):
            hyperparameters.check_count(name, getattr(self, name))
        if (rows := self.num_envs * self.num_steps) % self.num_minibatches:
            raise ValueError(
                f"num_minibatches ({self.num_minibatches}) must divide the {rows} steps of an "
                "iteration, num_envs * num_steps."
            )
        if self.actor is not None:
            network.check_module("actor", self.actor)
        if network.is_recurrent(self.actor):
            raise ValueError(f"DAgger {hyperparameters.NO_MEMORY}")

    def memory_needs(self, sizes: footprint.Sizes) -> dict[str, int]:
        return footprint.of_rollout(sizes, self.num_envs, self.num_steps)

    def _mixture(self, env: Environment, student: Policy) -> Actor:
        """It logs what each of the two sees, and the teacher's action beside the one taken."""
        teacher = _check_teacher(self.teacher, env)

        def observe(inner: EnvState, observation: Observation) -> Observation:
            return {"student": observation, "teacher": innermost(env).observation_of(inner)}

        def act(
            memory: Memory, seen: Observation, key: jax.Array
        ) -> tuple[Memory, Action, jax.Array]:
            turn_key, noise_key = jax.random.split(key)
            memory, taught = policy_step(teacher, memory, seen["teacher"])
            own = student.distribution(seen["student"]).sample(noise_key)
            label, own = (conform_action(x, env.action_spec()) for x in (taught.mode(), own))
            taken = trees.select(jax.random.uniform(turn_key) < self.teacher_share, label, own)
            return memory, {"label": label, "taken": taken}, jnp.zeros(())

        return Actor(act, teacher.initial_memory(), lambda x: x["taken"], observe)


def _errors(policy: NetworkPolicy, observation: Observation, label: Action) -> list[PyTree]:
    """For each head, a loss and the mean squared error of its unit mode, or the cross-entropy."""

    def of_head(head: Head, raw: Any, label: jax.Array) -> tuple[jax.Array, jax.Array]:
        if head.choices:
            return (-raw.log_prob(label),) * 2
        error = head.to_unit(raw.loc)[0] - head.space.unscale_action_values(label)
        # Unlike that of the squared error, this gradient does not vanish where tanh saturates.
        return jnp.mean(jax.lax.stop_gradient(error) * raw.loc), jnp.mean(error**2)

    _, raw = policy.raw_step(None, policy.inputs(observation))
    return list(map(of_head, policy.heads, raw, jax.tree.leaves(label)))


def _check_teacher(teacher: Policy | None, env: Environment) -> Policy:
    if not isinstance(teacher, Policy):
        raise TypeError(f"DAgger needs a Policy as its `teacher`, not {teacher!r}.")
    if not isinstance(env, Environment):
        raise TypeError(f"DAgger needs an Environment, not {type(env).__name__}.")
    own, wanted = (
        wrapper_specs.without(x, wrapper_specs.OPTIONS)
        for x in (teacher.wrappers, wrapper_specs.of_actions(env.wrappers))
    )
    if (own or isinstance(teacher, NetworkPolicy)) and own != wanted:  # a written one knows none
        found, needed = ([f"{x.name}{x.arguments}" for x in specs] for specs in (own, wanted))
        raise ValueError(
            f"The teacher was trained with the wrappers {found}, and must have {needed}."
        )
    return teacher
