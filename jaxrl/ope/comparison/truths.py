"""Reads the true values that estimates are scored against."""

import json
import math
from collections.abc import Mapping
from pathlib import Path

from jaxrl._core.types import StrPath
from jaxrl.checkpoints.saved_policy import SavedPolicy
from jaxrl.control import wrapper_specs
from jaxrl.ope.comparison.inputs import Problem
from jaxrl.policies import Policy


def read(
    path: Mapping[str, float] | StrPath, saved: Mapping[str, SavedPolicy], problem: Problem
) -> dict[str, float]:
    """Each policy's value. Raises unless it is of what the logs estimate."""
    if isinstance(path, Mapping):
        for name in (x for x in saved if not math.isfinite(path.get(x, math.nan))):
            raise ValueError(f"truth has no value for the policy {name!r}.")
        return {name: float(path[name]) for name in saved}
    gamma, deterministic, horizon = problem.gamma, problem.options["deterministic"], problem.horizon
    try:
        record = json.loads(Path(path).expanduser().read_bytes())
        rows = {
            (x["fingerprint"], x.get("action_repeat", 1)): (float(x["value"]), int(x["horizon"]))
            for x in record["policies"]
        }
        settings = float(record["gamma"]), record["deterministic"]
    except (ValueError, KeyError, TypeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not what `jaxrl evaluate --json` prints: {cause}") from error
    wanted = f"--gamma {gamma:g} --steps {horizon}" + " --deterministic" * deterministic
    advice = f"Run `jaxrl evaluate` on every policy, with {wanted}."
    if settings != (gamma, deterministic):
        raise ValueError(
            f"{path} has gamma {settings[0]:g} and deterministic {settings[1]}. {advice}"
        )
    truths = {}
    for name, one in saved.items():
        if not isinstance(one.policy, Policy):
            raise ValueError(f"{path} has the values of saved policies, and {name} is none.")
        fingerprint, repeat = one.fingerprint(), wrapper_specs.action_repeat(one.policy.wrappers)
        if (repeats := [x for known, x in rows if known == fingerprint]) and repeat not in repeats:
            raise ValueError(
                f"{path} has the value of {name} at an action repeat of {repeats[0]}, and it is "
                f"estimated at its own, {repeat}. {advice}"
            )
        truths[name], steps = rows.get((fingerprint, repeat), (math.nan, horizon))
        if not math.isfinite(truths[name]):
            raise ValueError(f"{path} has no value for the policy that is now at {name}. {advice}")
        if steps != horizon:
            raise ValueError(f"{path} is of {steps} steps, and the logs are of {horizon}. {advice}")
    return truths
