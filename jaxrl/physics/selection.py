"""Builds the engine that was asked for, or chooses one by a rule on the platform and model."""

from __future__ import annotations

import functools
import warnings
from typing import Any

from jaxrl import devices, messages
from jaxrl.physics import support, warp
from jaxrl.physics.compiled import FusedEngine, MjxEngine
from jaxrl.physics.engine import Engine
from jaxrl.physics.model import Model
from jaxrl.physics.native import NativeEngine

ENGINES: dict[str, type[Engine]] = {
    engine.name: engine for engine in (FusedEngine, NativeEngine, MjxEngine, warp.WarpEngine)
}


def make_engine(name: str, model: Model, dtype: Any) -> Engine:
    if name != "auto" and name not in ENGINES:
        raise ValueError(messages.unknown("engine", name, ["auto", *ENGINES]))
    support.check_state_fits(model.mj)
    if name == "auto":
        return _choose(model, dtype, devices.platform())
    return _build(name, model, dtype)


@functools.lru_cache(maxsize=64)
def _choose(model: Model, dtype: Any, platform: str) -> Engine:
    if platform != "cpu" or support.suits_fusion(model.mj, dtype):
        try:
            return _build("fused" if platform == "cpu" else "mjx", model, dtype)
        except NotImplementedError as error:
            warnings.warn(f"{error} Using the native engine instead.", stacklevel=4)
    return _build("native", model, dtype)


@functools.lru_cache(maxsize=64)
def _build(name: str, model: Model, dtype: Any) -> Engine:
    try:
        engine = ENGINES[name](model, dtype)
    except Exception as error:  # MJX fails in many ways on what it does not expect
        reason = str(error).rstrip(".")
        raise NotImplementedError(f"The {name} engine cannot run this model: {reason}.") from error
    differences = warp.differences if name == "warp" else support.differences
    if name != "native" and (found := differences(model.mj, dtype)):
        warnings.warn(
            f"The {name} engine differs from C MuJoCo on this model's {', '.join(found)}. "
            "engine='native' does not.",
            stacklevel=4,
        )
    return engine
