"""A `NetworkPolicy` as a description and arrays.

It is all spelled out, so that a change to the class cannot change the format unnoticed.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen, serialization

from jaxrl import networks
from jaxrl._core.types import Json, PyTree
from jaxrl.checkpoints import structures, templates
from jaxrl.policies import NetworkPolicy, Normalizer
from jaxrl.policies.heads import Choices
from jaxrl.policies.layout import named_leaves
from jaxrl.policies.neural import class_for
from jaxrl.policies.normalizer import EPSILON
from jaxrl.policies.view import View

Description = dict[str, Json]

_NETWORKS: dict[type[linen.Module], tuple[str, ...]] = {
    networks.MLP: ("hidden_sizes", "activation"),
    networks.NormalizedMLP: ("hidden_sizes", "activation"),
    networks.GRU: ("size",),
    networks.CNN: ("layers", "hidden_sizes"),
}


def serialize(policy: NetworkPolicy) -> tuple[Description, dict[str, PyTree]]:
    moments, view, parts = policy.normalizer, policy.view, []
    arrays: dict[str, PyTree] = {
        "params": serialization.to_state_dict(policy.params),
        "normalizer": {"mean": moments.mean, "variance": moments.variance, "count": moments.count},
    }
    for name, head in zip(named_leaves(policy.log_scale), policy.heads, strict=True):
        own = zip(
            ("log_scale", "low", "high"), (head.log_scale, *(head.bounds or ())), strict=False
        )
        arrays |= {_key(kind, name): x for kind, x in own}
        parts.append({"name": name} | (head.choices._asdict() if head.choices else {}))
    exact = {name: {"dtype": dtype} for name, dtype in view.exact}
    details = {
        "actor": _describe(policy.actor),
        "observation": [{"name": k, "shape": x} | exact.get(k, {}) for k, x in view.layout],
        "observation_is_partial": view.is_partial,
        "observation_structure": structures.describe(view.structure),
        "action": parts,
        "action_structure": structures.describe(jax.tree.structure(policy.log_scale)),
        "adaptive_scale": policy.adaptive_scale,
        "epsilon": moments.epsilon,
    }
    return details, jax.tree.map(np.asarray, arrays)


def needed_class(description: Description) -> str | None:
    """The name of the module that loading needs, unless that is one of jaxrl's."""
    return description.get("actor", {}).get("class")


def actor_of(template: PyTree) -> PyTree:
    return template.actor if isinstance(template, NetworkPolicy) else template


def fault(description: Description, template: NetworkPolicy | linen.Module) -> str | None:
    """How the template's module differs from the one that was saved."""
    given = templates.settings_of(actor_of(template), "actor")
    return templates.changed_setting(given, description["actor"]["settings"])


def deserialize(
    description: Description,
    arrays: Mapping[str, PyTree],
    template: NetworkPolicy | linen.Module | None,
) -> NetworkPolicy:
    """Raises `templates.Misfit` if the weights are not those of the template's module."""
    if "actor" not in description:
        description = _from_version_4(description, arrays["log_scale"].size)
    arrays, parts = jax.tree.map(jnp.asarray, dict(arrays)), description["action"]
    seen = description["observation"]
    structure = structures.restore(description["observation_structure"])
    action = structures.restore(description["action_structure"])
    if isinstance(template, NetworkPolicy):  # which has the user's own classes of containers
        structure = _either(template.view.structure, structure)
        action = _either(jax.tree.structure(template.log_scale), action)
    actor = _actor(description["actor"], actor_of(template))

    def bounds(name: str) -> tuple[jax.Array, jax.Array] | None:
        low, high = _key("low", name), _key("high", name)
        return (arrays[low], arrays[high]) if low in arrays else None

    policy = class_for(actor)(
        params=arrays["params"],
        log_scale=jax.tree.unflatten(action, (arrays[_key("log_scale", x["name"])] for x in parts)),
        normalizer=Normalizer(**arrays["normalizer"], epsilon=description.get("epsilon", EPSILON)),
        bounds=jax.tree.unflatten(action, (bounds(x["name"]) for x in parts)),
        actor=actor,
        view=View(
            tuple((x["name"], tuple(x["shape"])) for x in seen),
            description["observation_is_partial"],
            structure,
            tuple((x["name"], x["dtype"]) for x in seen if "dtype" in x),
        ),
        choices=tuple(
            Choices(tuple(x["counts"]), x["mask"]) if "counts" in x else None for x in parts
        ),
        adaptive_scale=description["adaptive_scale"],
    )
    return _checked(policy) if needed_class(description) else policy


def _checked(policy: NetworkPolicy) -> NetworkPolicy:
    """With the containers that its module gives its weights."""
    try:
        like = jax.eval_shape(policy.reinitialize, jax.random.key(0)).params
    except ValueError as error:
        raise templates.Misfit(str(error)) from error
    saved, wanted = (
        {k: x.shape for k, x in named_leaves(tree).items()}
        for tree in (policy.params, serialization.to_state_dict(like))
    )
    for name, _ in sorted(saved.items() ^ wanted.items()):
        raise templates.Misfit(
            f"{name} has the shape {wanted.get(name)}, and was saved with {saved.get(name)}."
        )
    return policy.replace(params=serialization.from_state_dict(like, policy.params))


def _describe(actor: linen.Module) -> Json:
    if (fields := _NETWORKS.get(type(actor))) is None:
        return {"class": type(actor).__name__, "settings": templates.settings_of(actor, "actor")}
    return {"network": type(actor).__name__} | {name: getattr(actor, name) for name in fields}


def _actor(description: Json, given: PyTree) -> linen.Module:
    if "network" not in description:
        return given
    for kind, fields in _NETWORKS.items():
        if kind.__name__ == description["network"]:
            return kind(*(description[name] for name in fields))
    raise ValueError(f"there is no network {description['network']!r}")


def _either(given: PyTree, saved: PyTree) -> PyTree:
    return given if structures.describe(given) == structures.describe(saved) else saved


def _key(kind: str, name: str) -> str:
    return f"{kind}/{name}" if name else kind


def _from_version_4(old: Description, action_size: int) -> Description:
    """And from those before, which may lack the options."""
    actor = {"hidden_sizes": old["hidden_sizes"], "activation": old.get("activation", "tanh")}
    choices = {"counts": [old.get("num_choices")] * action_size, "mask": None}
    return {
        "actor": {"network": "MLP"} | actor,
        "observation": old["observation"],
        "observation_is_partial": False,
        "observation_structure": None,
        "action": [{"name": ""} | (choices if old.get("num_choices") else {})],
        "action_structure": "array",
        "adaptive_scale": old.get("adaptive_scale", False),
    }
