"""A summary of each task, and of the engines that run it, made without compiling anything."""

import math

import jax
import jax.numpy as jnp

from jaxrl._core import devices
from jaxrl._core.types import Json
from jaxrl.physics import selection
from jaxrl.suite import domains
from jaxrl.suite.loading import load


def describe(domain: str, task: str) -> dict[str, Json]:
    """A task's row of `jaxrl list`.

    Returns:
      Its name as `task`, the sizes of its `observations` and `actions`, its `steps` (None without
      a time limit), the engine that `auto` takes here, and `refusals`: other engines' reasons.
    """
    entry, env = domains.find(domain, task), load(domain, task, "native")
    model, verdict = env.physics.backend.model.mj, selection.Verdict(entry.unfaithful)
    refusals = {}
    for engine in ("fused", "mjx"):
        try:
            selection.check(engine, model, verdict)
        except NotImplementedError as error:
            refusals[engine] = str(error)
    choice = selection.first_choice(model, jnp.result_type(float), verdict, devices.platform())
    observation = jax.eval_shape(env.task.get_observation, env.physics)
    return {
        "task": f"{domain}-{task}",
        "observations": sum(leaf.size for leaf in jax.tree.leaves(observation)),
        "actions": model.nu,
        "steps": env.step_limit if math.isfinite(entry.time_limit) else None,
        "auto": "native" if choice in refusals else choice,
        "refusals": refusals,
    }
