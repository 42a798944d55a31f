"""Saves a policy with all that decides how it acts, and loads it again."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, overload

import numpy as np
from flax import linen

from jaxrl._core import importing, trees
from jaxrl._core.types import AgentId, EnvLike, Json, Preprocessor, StrPath
from jaxrl.checkpoints import descriptions, policy_folder
from jaxrl.control import wrapper_specs
from jaxrl.control.wrapper_specs import Wrappers
from jaxrl.policies import Policy
from jaxrl.policies.base import wrappers_of

Own = TypeVar("Own", bound=Policy)
Template = Policy | linen.Module | str | Sequence[Policy | linen.Module | str] | None


class SavedPolicy(NamedTuple):
    """What `save_policy` was given.

    Attributes:
      policy: with its `wrappers`.
      task, split, preprocessor: as in `save_policy`, or None.
      mapping: of a joint policy, from each agent to its policy's id.
      observation_fn: the name of a joint policy's, if it has one.
    """

    policy: Any
    task: str | None
    split: dict[str, Json] | None
    preprocessor: Preprocessor
    mapping: dict[AgentId, str]
    observation_fn: str | None

    def fingerprint(self) -> str:
        """Text that differs if the weights, the preprocessor or any wrapper but a repeat does."""
        others = wrapper_specs.without(self.policy.wrappers, wrapper_specs.REPEAT)
        weights = trees.fingerprint(self.policy)
        if not others and self.preprocessor is None:
            return weights
        digest = hashlib.sha256(repr((others, self.preprocessor)).encode()).hexdigest()
        return f"{weights}-{digest[:16]}"


def save_policy(
    path: StrPath,
    policy: Policy,
    *,
    task: str | None = None,
    env: EnvLike = None,
    action_repeat: int | None = None,
    split: Mapping[str, Json] | None = None,
    preprocessor: Preprocessor = None,
    overwrite: bool = False,
) -> None:
    """Writes the folder `path`, whole or not at all, with the policy's `wrappers`.

    Args:
      path: the folder to make.
      policy: one policy, and not a stack of them.
      task: the task that commands should run the policy on, such as "cartpole-swingup".
      env: an environment whose wrappers are saved in place of the policy's own. It is for a
        policy that jaxrl's learners did not train, and which so knows of none.
      action_repeat: for such a policy, if `repeat_action` was its only wrapper.
      split: for a `JointPolicy`, the other arguments of `multi_agent.split`: `{"agents": "2x3"}`.
      preprocessor: from `jaxrl.preprocessors`, for the predictor and the commands to apply.
      overwrite: whether to replace a saved policy. Nothing else is ever replaced.
    """
    if not isinstance(policy, Policy):
        raise TypeError(f"Only a Policy can be saved, not a {type(policy).__name__}.")
    if not isinstance(task, str | None):
        raise TypeError(f"task must be a name such as 'cartpole-swingup', not {task!r}.")
    wrappers = _wrappers_to_save(policy, env, action_repeat)
    details, arrays = descriptions.serialize(policy)
    task = task and importing.without_folder(task)
    description = {"task": task, "wrappers": wrapper_specs.describe(wrappers)} | details
    if "policies" in details:
        description["split"] = _checked_split(split)
    elif split is not None:
        raise ValueError(f"Only a JointPolicy has a split, and this is a {details['class']}.")
    if preprocessor is not None:
        from jaxrl.preprocessors import chains  # which imports pandas

        description["preprocessor"] = chains.describe(preprocessor)
    policy_folder.write(Path(path).expanduser().resolve(), description, arrays, overwrite)


@overload
def load_policy(path: StrPath, template: Own) -> Own: ...
@overload
def load_policy(path: StrPath, template: Template = None) -> Any: ...
def load_policy(path: StrPath, template: Template = None) -> Policy:
    """Returns the policy that `save_policy` wrote. Nothing in the folder is run as code.

    Args:
      path: the policy's folder.
      template: the code that the policy needs, if any is your own. For a network, that is the
        actor's module. For a `Policy` class, it is an instance with the same static fields and
        shapes, whatever its leaves' values. Either may be named by a factory, as in "file.py:name".
        Of a list, the policy takes those that it needs.
    """
    return load(path, template).policy


def load(path: StrPath, template: Template = None, policy_id: str | None = None) -> SavedPolicy:
    """All that is saved at `path`. With a `policy_id`, `policy` is that member of a joint one."""
    path = Path(path).expanduser().resolve()
    offers = template if isinstance(template, Policy | None) else as_offers(template)
    description, arrays = policy_folder.read(path)
    with policy_folder.reading(path):
        refusal = descriptions.refusal(description, offers, policy_id)
    if refusal:
        raise ValueError(f"The policy at {path} {refusal}")

    with policy_folder.reading(path):
        policy = descriptions.deserialize(description, arrays, offers, policy_id)
        return SavedPolicy(
            policy.with_wrappers(_saved_wrappers(description)),
            description.get("task"),
            description.get("split"),
            _saved_preprocessor(description),
            dict(description.get("mapping", ())),
            description.get("observation_fn"),
        )


def as_offers(template: Template) -> descriptions.Offers:
    """Each of its policies and modules. A factory that it names is imported and called."""
    listed = template if isinstance(template, list | tuple) else [template] * (template is not None)
    offers: list[Any] = [importing.build(x) if isinstance(x, str) else x for x in listed]
    for offer in (x for x in offers if not isinstance(x, Policy | linen.Module)):
        raise TypeError(
            f"template must be an instance of the policy's class or of its module, not {offer!r}."
        )
    return tuple(offers)


def _wrappers_to_save(policy: Policy, env: EnvLike, action_repeat: int | None) -> Wrappers:
    if env is not None and not hasattr(env, "action_spec"):
        raise TypeError(f"env must be an environment, not {env!r}.")
    wrappers = wrappers_of(policy) if env is None else wrapper_specs.of(env)
    if action_repeat is None:
        return wrappers
    if not isinstance(action_repeat, int) or action_repeat < 1:
        raise ValueError(f"action_repeat must be a whole number from 1, not {action_repeat!r}.")
    known = wrapper_specs.action_repeat(wrappers)
    is_wrapped = bool(wrapper_specs.without(wrappers, wrapper_specs.OPTIONS))
    if (is_wrapped or env is not None) and action_repeat != known:
        raise ValueError(
            f"action_repeat is {action_repeat}, and in the wrappers of "
            f"{'the policy' if env is None else 'env'} it is {known}. Leave it out."
        )
    return wrapper_specs.with_action_repeat(wrappers, action_repeat)


def _saved_wrappers(description: descriptions.Description) -> Wrappers:
    if description["format_version"] < 4:
        return wrapper_specs.with_action_repeat((), description.get("action_repeat", 1))
    return wrapper_specs.restore(description["wrappers"])


def _saved_preprocessor(description: descriptions.Description) -> Preprocessor:
    if "preprocessor" not in description:
        return None
    from jaxrl.preprocessors import chains

    return chains.restore(description["preprocessor"])


def _checked_split(split: Json) -> dict[str, Json] | None:
    if split is None:
        return None
    if not isinstance(split, Mapping) or split.keys() - {"observation"} != {"agents"}:
        raise ValueError(f'split must have "agents", and may have "observation", unlike {split!r}.')
    return json.loads(json.dumps(dict(split), default=lambda x: np.asarray(x, int).tolist()))
