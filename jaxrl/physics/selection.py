"""Builds the engine that was asked for, or chooses one by a rule on the platform and model."""

from __future__ import annotations

import dataclasses
import functools
import logging
import warnings
from typing import Any

import mujoco

from jaxrl._core import devices, messages
from jaxrl.physics import features, pairs, support, warp
from jaxrl.physics.compiled import FusedEngine, MjxEngine
from jaxrl.physics.engine import Engine
from jaxrl.physics.model import Model
from jaxrl.physics.native import NativeEngine

_LOG = logging.getLogger("jaxrl")

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (FusedEngine, NativeEngine, MjxEngine, warp.WarpEngine)
}


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What parity tests found of `fused` and `mjx` on a model. It stands in for `features`."""

    failure: str | None = None


def make_engine(name: str, model: Model, dtype: Any, verdict: Verdict | None = None) -> Engine:
    if name != "auto" and name not in ENGINES:
        raise ValueError(messages.unknown("engine", name, ["auto", *ENGINES]))
    support.check_state_fits(model.mj)
    if name == "auto":
        return _choose(model, dtype, verdict, devices.platform())
    return _build(name, model, dtype, verdict)


def first_choice(model: mujoco.MjModel, dtype: Any, verdict: Verdict | None, platform: str) -> str:
    """The engine that `auto` tries before `native`."""
    if _doubts(model, verdict):
        return "native"
    if platform != "cpu":
        return "mjx"
    return "fused" if support.suits_fusion(model) else "native"


def check(name: str, model: mujoco.MjModel, verdict: Verdict | None) -> None:
    """Raises `NotImplementedError` for what is known without building the engine."""
    if name in ("fused", "mjx") and verdict and verdict.failure:
        raise NotImplementedError(verdict.failure)
    if name == "fused":
        support.check_fits_a_kernel(model)


@functools.lru_cache(maxsize=64)
def _choose(model: Model, dtype: Any, verdict: Verdict | None, platform: str) -> Engine:
    if (name := first_choice(model.mj, dtype, verdict, platform)) != "native":
        try:
            return _build(name, model, dtype, verdict)
        except NotImplementedError as error:
            warnings.warn(f"{error} Using the native engine instead.", stacklevel=5)
    elif platform != "cpu":
        warnings.warn(
            f"{_doubts(model.mj, verdict)}. Using the native engine instead, on the host's CPU.",
            stacklevel=5,
        )
    else:
        reason = _doubts(model.mj, verdict) or f"The model has {model.mj.nv} degrees of freedom"
        _LOG.info("%s. Using the native engine.", reason)
    return _build("native", model, dtype, None)


@functools.lru_cache(maxsize=64)
def _build(name: str, model: Model, dtype: Any, verdict: Verdict | None) -> Engine:
    try:
        check(name, model.mj, verdict)
        engine = ENGINES[name](model, dtype)
    except Exception as error:  # MJX fails in many ways on what it does not expect
        reason = str(error).rstrip(".")
        raise NotImplementedError(f"The {name} engine cannot run this model: {reason}.") from error
    is_exact = name == "native" or (verdict and name != "warp")
    differences = warp.differences if name == "warp" else features.unverified
    if not is_exact and (found := differences(model.mj)):
        warnings.warn(
            f"The {name} engine may differ from C MuJoCo on this model's {', '.join(found)}. "
            "engine='native' does not.",
            stacklevel=5,
        )
    return engine


def _doubts(model: mujoco.MjModel, verdict: Verdict | None) -> str | None:
    """Why `fused` and `mjx` cannot be trusted with the model, if they cannot."""
    if verdict:
        return verdict.failure
    found = ", ".join(features.unverified(model))
    remedy = f". {pairs.REMEDY}" * (" contacts (" in found)
    return f"Only C MuJoCo is known to be right on this model's {found}{remedy}" if found else None
