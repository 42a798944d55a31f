"""A policy as a description for JSON and nested arrays, and back."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._core import messages
from jaxrl._core.types import Json, PyTree
from jaxrl.batch.schema import DEFAULT_POLICY_ID
from jaxrl.checkpoints import templates
from jaxrl.multi_agent.policy import JointPolicy, Unsaved
from jaxrl.policies import MLPPolicy, Policy
from jaxrl.policies.normalizer import Normalizer

Description = dict[str, Json]

_OPTIONS: dict[str, Json] = {"activation": "tanh", "adaptive_scale": False, "num_choices": None}
"""An `MLPPolicy`'s, with what it means if a description lacks them."""


def serialize(policy: Policy) -> tuple[Description, dict[str, PyTree]]:
    if isinstance(policy, MLPPolicy) and policy.normalizer.count.ndim:
        raise ValueError("This is a stack of policies. Save them one at a time.")
    forms: dict[type, Any] = {MLPPolicy: _of_mlp, JointPolicy: _of_joint}
    details, arrays = forms.get(type(policy), templates.take_apart)(policy)
    return {"class": type(policy).__name__} | details, arrays


def refusal(description: Description, template: Any, policy_id: str | None = None) -> str | None:
    """Why `deserialize` cannot give that policy, as the rest of a sentence about it."""
    members = description.get("policies")
    if policy_id is not None:
        members = members or {DEFAULT_POLICY_ID: description}
        if policy_id not in members:
            return f"lacks that policy_id. {messages.unknown('policy', policy_id, members)}"
        return refusal(members[policy_id], template)

    name, is_own = description["class"], "leaves" in description
    if template is not None and type(template).__name__ != name:
        return (
            f"is a {name}, and the template a {type(template).__name__}. If the class was renamed, "
            "rename it in policy.json too."
        )
    for member, part in (members or {}).items():
        if cause := refusal(part, template and template.policies.get(member)):
            return f"holds {member!r}, which {cause}"
    if is_own and template is None:
        advice = "It loads only in Python, with `template=`, a policy of that class."
        return f"is a {name}, whose code is not saved. {advice}"
    fault = templates.fault(template, description) if is_own else None
    return fault and f"does not fit the template: {fault}."


def deserialize(
    description: Description, arrays: dict[str, PyTree], template: Any, policy_id: str | None = None
) -> Policy:
    """The whole policy or, if it is a joint one, its member `policy_id`."""
    if "leaves" in description:
        return templates.fill(template, description, arrays)
    if "policies" not in description:
        return _to_mlp(description, arrays)

    def member(name: str, template: Policy | None) -> Policy:
        part = description["policies"][name]
        return deserialize(part, arrays[part["arrays"]], template)

    if policy_id is not None:
        return member(policy_id, template)
    given = template.policies if template else {}
    policies = {name: member(name, given.get(name)) for name in description["policies"]}
    function = description["observation_fn"]
    observe = function and ((template and template.observation_fn) or Unsaved(function))
    return JointPolicy(policies, description["mapping"], observe)


def _of_joint(policy: JointPolicy) -> tuple[Description, dict[str, PyTree]]:
    members, arrays = {}, {}
    for number, (name, member) in enumerate(policy.policies.items()):
        details, arrays[f"policy_{number}"] = serialize(member)
        members[name] = details | {"arrays": f"policy_{number}"}
    function: Any = policy.observation_fn
    called = function and getattr(function, "__name__", type(function).__name__)
    return {"mapping": policy.mapping, "observation_fn": called, "policies": members}, arrays


def _of_mlp(policy: MLPPolicy) -> tuple[Description, dict[str, PyTree]]:
    """Spelled out, so that a change to the class cannot change the format unnoticed."""
    moments = policy.normalizer
    arrays = {
        "params": policy.params,
        "log_scale": policy.log_scale,
        "normalizer": {"mean": moments.mean, "variance": moments.variance, "count": moments.count},
        **dict(zip(("low", "high"), policy.bounds or (), strict=False)),
    }
    observation = [{"name": name, "shape": shape} for name, shape in policy.layout]
    details = {"hidden_sizes": policy.hidden_sizes, "observation": observation}
    details |= {name: getattr(policy, name) for name in _OPTIONS}
    return details, jax.tree.map(np.asarray, arrays)


def _to_mlp(description: Description, arrays: dict[str, PyTree]) -> MLPPolicy:
    arrays = jax.tree.map(jnp.asarray, arrays)
    return MLPPolicy(
        params=arrays["params"],
        log_scale=arrays["log_scale"],
        normalizer=Normalizer(**arrays["normalizer"]),
        bounds=(arrays["low"], arrays["high"]) if "low" in arrays else None,
        hidden_sizes=tuple(description["hidden_sizes"]),
        layout=tuple((part["name"], tuple(part["shape"])) for part in description["observation"]),
        **{name: (_OPTIONS | description)[name] for name in _OPTIONS},
    )
