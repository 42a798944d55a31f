"""A policy as a description for JSON and nested arrays, and back."""

from typing import Any

from flax import linen

from jaxrl._core import messages
from jaxrl._core.types import Json, PyTree
from jaxrl.batch.schema import DEFAULT_POLICY_ID
from jaxrl.checkpoints import network_policies, templates
from jaxrl.multi_agent.policy import JointPolicy, Unsaved
from jaxrl.policies import MLPPolicy, NetworkPolicy, Policy

Description = dict[str, Json]
Offers = tuple[Policy | linen.Module, ...]
"""Templates, of which a saved policy takes any that it needs."""

_HOW = "Name its factory with --network file.py:name or, in Python, pass it as `template=`."


def serialize(policy: Policy) -> tuple[Description, dict[str, PyTree]]:
    if isinstance(policy, NetworkPolicy) and policy.normalizer.count.ndim:
        raise ValueError("This is a stack of policies. Save them one at a time.")
    forms: dict[type, Any] = dict.fromkeys((MLPPolicy, NetworkPolicy), network_policies.serialize)
    details, arrays = (forms | {JointPolicy: _of_joint}).get(type(policy), templates.take_apart)(
        policy
    )
    return {"class": type(policy).__name__} | details, arrays


def refusal(description: Description, template: Any, policy_id: str | None = None) -> str | None:
    """Why `deserialize` cannot give that policy, as the rest of a sentence about it."""
    members = description.get("policies")
    if policy_id is not None:
        members = members or {DEFAULT_POLICY_ID: description}
        if policy_id not in members:
            return f"lacks that policy_id. {messages.unknown('policy', policy_id, members)}"
        return refusal(members[policy_id], template)

    template, name = _choose(description, template), description["class"]
    if isinstance(template, Policy) and type(template).__name__ != name:
        return (
            f"is a {name}, and the template a {type(template).__name__}. If the class was renamed, "
            "rename it in policy.json too."
        )
    for member, part in (members or {}).items():
        if cause := refusal(part, _for_member(template, member)):
            return f"holds {member!r}, which {cause}"
    fault = None
    if "leaves" in description:
        if template is None:
            return f"is a {name}, whose code is not saved. It needs a policy of that class. {_HOW}"
        fault = templates.fault(template, description)
    elif needed := network_policies.needed_class(description):
        if template is None:
            return f"has a network of the class {needed}, whose code is not saved. {_HOW}"
        fault = network_policies.fault(description, template)
    return fault and f"does not fit the template: {fault}."


def deserialize(
    description: Description, arrays: dict[str, PyTree], template: Any, policy_id: str | None = None
) -> Policy:
    """The whole policy or, if it is a joint one, its member `policy_id`."""

    def member(name: str, template: Any) -> Policy:
        part = description["policies"][name]
        return deserialize(part, arrays[part["arrays"]], template)

    if "policies" in description and policy_id is not None:
        return member(policy_id, template)
    template = _choose(description, template)
    if "leaves" in description:
        return templates.fill(template, description, arrays)
    if "policies" not in description:
        return network_policies.deserialize(description, arrays, template)
    policies = {name: member(name, _for_member(template, name)) for name in description["policies"]}
    function = description["observation_fn"]
    observe = function and (getattr(template, "observation_fn", None) or Unsaved(function))
    return JointPolicy(policies, description["mapping"], observe)


def _choose(description: Description, given: Any) -> Any:
    """Among `Offers`, one that fits, or else the nearest. A joint policy's members each choose."""
    if not isinstance(given, tuple):
        return given
    if needed := network_policies.needed_class(description):
        usable = [x for x in given if isinstance(x, linen.Module | NetworkPolicy)]
        usable.sort(key=lambda x: type(network_policies.actor_of(x)).__name__ != needed)
    else:
        usable = [x for x in given if type(x).__name__ == description["class"]]
    if "policies" in description and not usable:
        return given
    return next((x for x in usable if not refusal(description, x)), next(iter(usable), None))


def _for_member(template: Any, name: str) -> Any:
    return template.policies.get(name) if isinstance(template, JointPolicy) else template


def _of_joint(policy: JointPolicy) -> tuple[Description, dict[str, PyTree]]:
    members, arrays = {}, {}
    for number, (name, member) in enumerate(policy.policies.items()):
        details, arrays[f"policy_{number}"] = serialize(member)
        members[name] = details | {"arrays": f"policy_{number}"}
    function: Any = policy.observation_fn
    called = function and getattr(function, "__name__", type(function).__name__)
    return {"mapping": policy.mapping, "observation_fn": called, "policies": members}, arrays
