"""The policies that jaxrl's learners train: a network, and a head for each part of the action."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen, struct

from jaxrl import networks
from jaxrl._core.types import Action, Memory, Observation, Params, PyTree, Spec
from jaxrl.distributions import Distribution, Joint
from jaxrl.policies import network
from jaxrl.policies.base import Policy
from jaxrl.policies.heads import MASK_KEY, Choices, Head
from jaxrl.policies.layout import Layout, named_leaves
from jaxrl.policies.network import Network
from jaxrl.policies.normalizer import Normalizer
from jaxrl.policies.view import View


class NetworkPolicy(Policy):
    """Any Linen module on normalised observations, with or without memory.

    For each array of the action, it gives a `SquashedNormal` within the bounds, a `Normal` if any
    is infinite, or a `Categorical` for integers. Several of those make a `Joint`.

    Attributes:
      params: the network's weights.
      log_scale: the log of the normal's standard deviation, with the action's structure and
        shapes. For discrete arrays it is not used.
      normalizer: the moments of the flattened observations seen in training.
      bounds: for each array of the action, `(low, high)` with its shape, or None.
      actor: the module, from an observation to features.
      view: which of the observation's arrays it takes.
      choices: for each array of the action, those of a discrete one, or None.
      adaptive_scale: whether the network adds to `log_scale`, which then depends on what it sees.
    """

    params: Params
    log_scale: PyTree
    normalizer: Normalizer
    bounds: PyTree
    actor: linen.Module = struct.field(pytree_node=False)
    view: View = struct.field(pytree_node=False)
    choices: tuple[Choices | None, ...] = struct.field(pytree_node=False)
    adaptive_scale: bool = struct.field(pytree_node=False, default=False)

    @classmethod
    def of(
        cls,
        actor: linen.Module,
        observation_spec: Spec,
        action_spec: Spec,
        key: jax.Array,
        *,
        actor_keys: Sequence[str] | None = None,
        adaptive_scale: bool = False,
    ) -> "NetworkPolicy":
        """An untrained policy, whose actions are spread about the middle of their range.

        The specs are the environment's, and `key` draws the weights. `actor` sees only the
        observation's `actor_keys`, if they are given, and any `action_mask`.
        """
        parts = {k: Head.of(x, adaptive_scale) for k, x in named_leaves(action_spec).items()}
        heads = list(_with_masks(parts, observation_spec))
        if actor_keys and any(x.choices and x.choices.mask for x in heads):
            actor_keys = actor_keys if isinstance(actor_keys, str) else (*actor_keys, MASK_KEY)
        view = View.of(observation_spec, network.takes_vectors(actor), actor_keys)
        structure, normalizer = jax.tree.structure(action_spec), Normalizer.create((view.size,))
        policy = class_for(actor, cls)(
            params=None,
            log_scale=jax.tree.unflatten(structure, (x.log_scale for x in heads)),
            normalizer=normalizer,
            bounds=jax.tree.unflatten(structure, (x.bounds for x in heads)),
            actor=actor,
            view=view,
            choices=tuple(x.choices for x in heads),
            adaptive_scale=adaptive_scale,
        )
        return policy.reinitialize(key)

    @property
    def layout(self) -> Layout:
        """The name and shape of each array that it observes."""
        return self.view.layout

    @property
    def heads(self) -> list[Head]:
        """One for each array of the action."""
        scales, structure = cast(Any, jax.tree.flatten(self.log_scale))
        bounds = structure.flatten_up_to(self.bounds) if self.bounds else [None] * len(scales)
        parts = zip(scales, bounds, self.choices, strict=True)
        return [Head(*x, self.adaptive_scale) for x in parts]

    @property
    def masks_actions(self) -> bool:
        """Whether it keeps to the observation's `action_mask`."""
        return any(x and x.mask for x in self.choices)

    def reinitialize(self, key: jax.Array, gain: float = 0.01) -> Self:
        """The policy with new random weights, whose outputs are about as large as `gain`."""
        inputs = self.view.inputs(self.normalizer, self.view.zeros())
        return self.replace(params=self.network(gain).init(key, inputs))

    def initial_memory(self) -> Memory:
        return self.network().initial_memory(self.params)

    def distribution(self, observation: Observation) -> Distribution:
        if network.is_recurrent(self.actor):
            return super().distribution(observation)
        return self.step(None, observation)[1]

    def step(self, memory: Memory, observation: Observation) -> tuple[Memory, Distribution]:
        memory, raw = self.raw_step(memory, self.inputs(observation))
        return memory, self.join(x.squash(y) for x, y in zip(self.heads, raw, strict=True))

    def inputs(self, observation: Observation) -> tuple[PyTree, list[jax.Array | None]]:
        """What the actor is given for one observation, and each head's mask."""
        seen, arrays = self.view.inputs(self.normalizer, observation), self.view.arrays(observation)
        return seen, [jnp.asarray(arrays[x.mask]) if x and x.mask else None for x in self.choices]

    def raw_step(self, memory: Memory, inputs: PyTree) -> tuple[Memory, list[Any]]:
        """`step` on `inputs`. Each head gives a `Categorical`, or a `Normal` yet to be squashed."""
        (seen, masks), heads = inputs, self.heads
        memory, output = self.network().step(self.params, memory, seen)
        outputs = jnp.split(output, np.cumsum([math.prod(x.shape) for x in heads])[:-1])
        return memory, list(map(Head.raw_distribution, heads, outputs, masks))

    def join(self, parts: Iterable[Distribution]) -> Distribution:
        """The distribution of whole actions, from each head's."""
        whole = self.action_of(parts)
        return whole if isinstance(whole, Distribution) else Joint(whole)

    def action_of(self, parts: Iterable[PyTree]) -> Action:
        """A value for each head, in the action's structure."""
        return jax.tree.unflatten(jax.tree.structure(self.log_scale), parts)

    def network(self, gain: float = 1.0) -> Network:
        """The actor with its output layer, whose new weights give outputs of about `gain`."""
        return Network("actor", self.actor, sum(math.prod(x.shape) for x in self.heads), gain)


class MLPPolicy(NetworkPolicy):
    """The `NetworkPolicy` whose actor is a `networks.MLP`."""

    actor: networks.MLP = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls,
        observation_spec: Spec,
        action_spec: Spec,
        key: jax.Array,
        hidden_sizes: Sequence[int] = (64, 64),
        *,
        activation: str = "tanh",
        adaptive_scale: bool = False,
    ) -> Any:
        """`NetworkPolicy.of`, for an `MLP(hidden_sizes, activation)`."""
        actor = networks.MLP(tuple(hidden_sizes), activation)
        return cls.of(actor, observation_spec, action_spec, key, adaptive_scale=adaptive_scale)

    @property
    def hidden_sizes(self) -> tuple[int, ...]:
        return self.actor.hidden_sizes

    @property
    def activation(self) -> str:
        return self.actor.activation


def class_for(
    actor: linen.Module, kind: type[NetworkPolicy] = NetworkPolicy
) -> type[NetworkPolicy]:
    return MLPPolicy if kind is NetworkPolicy and type(actor) is networks.MLP else kind


def _with_masks(heads: Mapping[str, Head], observation_spec: Spec) -> Iterable[Head]:
    """Each discrete one is masked by the observation's `action_mask`, at its own place in that."""
    masks = {}
    if isinstance(observation_spec, Mapping) and MASK_KEY in observation_spec:
        masks = named_leaves({MASK_KEY: observation_spec[MASK_KEY]})
    places = {name: f"{MASK_KEY}/{name}".rstrip("/") for name, x in heads.items() if x.choices}
    for name in sorted(masks.keys() - places.values()) if places else ():
        raise ValueError(
            f"The observation's {name} masks no discrete part of the action. A mask may be called "
            f"{' or '.join(places.values())}."
        )
    for name, head in heads.items():
        if head.choices and (mask := masks.get(places[name])) is not None:
            given, wanted = ([x for x in shape if x != 1] for shape in (mask.shape, head.shape))
            if given[len(given) - len(wanted) :] != wanted:
                raise ValueError(
                    f"The observation's {places[name]} must have the shape {head.shape}, with a "
                    f"flag for each choice, and not {mask.shape}."
                )
            head = head._replace(choices=head.choices._replace(mask=places[name]))
        yield head
