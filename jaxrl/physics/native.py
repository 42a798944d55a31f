"""The `native` engine: C MuJoCo on its own thread pool, called from inside `jit`."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.experimental.buffer_callback import buffer_callback
from mujoco import batch as mj_batch

from jaxrl._core import devices
from jaxrl.physics.data import DERIVED, INTEGRATED, SETTABLE, Data, Fields
from jaxrl.physics.engine import Engine
from jaxrl.physics.model import TERRAIN_DIGEST, Model
from jaxrl.physics.native_models import Models, SeparateModels, SharedModel

# A batch is not thread-safe and MuJoCo's log settings and clock are global. Each call uses every
# core, so little is lost by taking turns.
_TURN = threading.Lock()

# Any C function that returns a constant double will do. `None` would select the real clock.
_STOPPED_CLOCK = ctypes.CFUNCTYPE(ctypes.c_double)(("PyFloat_GetMin", ctypes.pythonapi))

_FEWEST_READINGS = 32  # of sensors, for skipping them to repay a second pass over the batch

# The overrides that falsify MuJoCo's bounding volumes, and its notes of which frames coincide.
_MOVES = {"body_ipos", "body_pos", "body_quat", "geom_pos", "geom_quat"}
_FRAME_INPUTS = {
    "body_sameframe": {"body_ipos"},
    "body_simple": {"body_ipos"},  # it is refused if a body that moves is simple
    "geom_sameframe": {"body_ipos", "geom_pos", "geom_quat"},
    "site_sameframe": {"body_ipos", "site_pos", "site_quat"},
}

Pass = Callable[[Models, Any], None]


class NativeEngine(Engine):
    name = "native"

    def __init__(self, model: Model, dtype: Any) -> None:
        super().__init__(model, dtype)
        self._batches: dict[tuple[Any, ...], Models] = {}

    def step(
        self, data: Data, overrides: Fields, n_sub_steps: int, legacy: bool
    ) -> tuple[Fields, jax.Array]:
        stage = mujoco.mjtStage.mjSTAGE_VEL if legacy else mujoco.mjtStage.mjSTAGE_NONE
        # Only the last substep's sensor readings are seen, unless a plugin looks at them.
        model, unseen = self.model.mj, n_sub_steps - 1
        passes: list[Pass] = []
        if model.nsensor * unseen >= _FEWEST_READINGS and not model.nplugin:
            passes.append(functools.partial(_step_without_sensors, nstep=unseen))
            n_sub_steps = 1
        passes.append(lambda models, ids: models.batch.step(ids, n_sub_steps, stage))
        return self._call(passes, (*INTEGRATED, *DERIVED), data, overrides, actuation=True)

    def forward(self, data: Data, overrides: Fields, actuation: bool) -> tuple[Fields, jax.Array]:
        passes: list[Pass] = [lambda models, ids: models.batch.forward(ids)]
        return self._call(passes, DERIVED, data, overrides, actuation=actuation)

    def derive(self, names: tuple[str, ...], overrides: Fields) -> Fields:
        types = {x: jax.ShapeDtypeStruct(self.model.default(x).shape, self.dtype) for x in names}
        call = functools.partial(_call_host, self._set_const, types)
        return self._without_derivative(call, {"time": jnp.zeros(())}, _not_empty(overrides))

    def _set_const(self, results: Any, state: Any, overrides: Any) -> None:
        if not (count := state["time"].size):
            return
        with _TURN, _unlogged(), _untimed():
            models = self._models("constants", count, tuple(overrides))
            models.write(count, overrides)
            failed = _attempt([lambda models, ids: models.batch.set_const(ids)], models, count)
            for name, result in results.items():
                values = models.batch.expand(name)[:count].copy()
                values[failed] = np.nan
                result[...] = values.reshape(result.shape)

    def _call(
        self,
        passes: Sequence[Pass],
        outputs: tuple[str, ...],
        data: Data,
        overrides: Fields,
        *,
        actuation: bool,
    ) -> tuple[Fields, jax.Array]:
        rest = self.model.rest

        def describe(name: str) -> jax.ShapeDtypeStruct:
            dtype = np.int32 if name == "ncon" else self.dtype
            return jax.ShapeDtypeStruct(rest[name].shape, dtype)

        types = (
            {name: describe(name) for name in outputs if rest[name].size},
            jax.ShapeDtypeStruct((), bool),
        )
        state = {name: getattr(data, name) for name in SETTABLE if getattr(data, name).size}
        run = functools.partial(self._run, passes, actuation)
        call = functools.partial(_call_host, run, types)
        return self._without_derivative(call, state, _not_empty(overrides))

    def _run(self, passes: Sequence[Pass], actuation: bool, results: Any, *inputs: Any) -> None:
        """Fills `results` from `inputs`: NumPy arrays, all with the same leading axes."""
        (fields, diverged), (state, overrides) = results, inputs
        count = diverged.size
        if not count:
            return
        with _TURN, _unlogged(), _untimed():
            models = self._models("actuated" if actuation else "idle", count, tuple(overrides))
            models.write(count, overrides)
            batch = models.batch
            for name, values in state.items():
                target = batch.bind(name)[:count]
                target[...] = values.reshape(target.shape)

            # MuJoCo resets a diverged simulation and carries on. Only its warnings tell.
            batch.warning[:count] = 0
            failed = _attempt(passes, models, count)
            warned = batch.warning[:count, :, 1].any(axis=1)
            diverged[...] = (warned | failed).reshape(diverged.shape)
            with np.errstate(over="ignore"):
                for name, result in fields.items():
                    result[...] = batch.bind(name)[:count].reshape(result.shape)

    def _models(self, use: str, count: int, overridden: tuple[str, ...]) -> Models:
        """A batch of at least `count` simulations, kept for the next call."""
        models = self._batches.get((use, overridden))
        if models is None or models.batch.nsim < count:
            model = copy.copy(self.model.mj)
            if use == "idle":
                model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION
            for shortcut, inputs in _FRAME_INPUTS.items():
                if inputs.intersection(overridden):
                    getattr(model, shortcut)[:] = 0
            if _MOVES.intersection(overridden):
                model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_MIDPHASE
            if model.ntree == 1:  # there is at most one island to find
                model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ISLAND
            kind = SeparateModels if TERRAIN_DIGEST in overridden else SharedModel
            models = kind(model, count, min(count, devices.usable_cores()))
            for name in DERIVED:
                models.batch.bind(name)
            self._batches[use, overridden] = models
        return models


def _not_empty(fields: Fields) -> Fields:
    return {name: x for name, x in fields.items() if x.size}


def _attempt(passes: Sequence[Pass], models: Models, count: int) -> np.ndarray:
    """Runs the passes on the first `count` simulations, and tells which of them raised errors."""
    failed = np.zeros(count, bool)
    ids = None if count == models.batch.nsim else np.arange(count, dtype=np.int32)
    for run_pass in passes:
        try:
            run_pass(models, ids)
        except mj_batch.SimulationError as error:
            failed[error.ids] = True
    return failed


def _step_without_sensors(models: Models, ids: Any, nstep: int) -> None:
    usual = models.batch.model.opt.disableflags
    if mujoco.get_mjcb_control() is None:  # a controller may read them
        models.disable(usual | int(mujoco.mjtDisableBit.mjDSBL_SENSOR))
    try:
        models.batch.step(ids, nstep)
    finally:
        models.disable(usual)


def _call_host(run: Callable[..., None], types: Any, *args: Any) -> Any:
    """Calls `run(results, *args)` once for a whole batch: in place on a CPU, else by copying."""

    def in_place(context: Any, *buffers: Any) -> None:
        run(*jax.tree.map(np.asarray, buffers))

    def by_copy(*arrays: Any) -> Any:
        batch_shape = arrays[0]["time"].shape
        results = jax.tree.map(lambda x: np.empty((*batch_shape, *x.shape), x.dtype), types)
        run(results, *jax.tree.map(np.asarray, arrays))
        return results

    return jax.lax.platform_dependent(
        *args,
        cpu=buffer_callback(in_place, types, vmap_method="broadcast_all"),
        default=functools.partial(jax.pure_callback, by_copy, types, vmap_method="broadcast_all"),
    )


@contextlib.contextmanager
def _unlogged() -> Iterator[None]:
    """Keeps MuJoCo's warnings, which come back as data, off the console and out of a log file."""
    usual, quiet = mujoco.MjLogConfig.get(), mujoco.MjLogConfig.get()
    quiet.logto_console = quiet.logto_file = False
    quiet.set()
    try:
        yield
    finally:
        usual.set()


@contextlib.contextmanager
def _untimed() -> Iterator[None]:
    """Stops MuJoCo's profiler, which reads the clock around every stage of every substep."""
    usual = mujoco.get_mjcb_time()
    mujoco.set_mjcb_time(_STOPPED_CLOCK)
    try:
        yield
    finally:
        mujoco.set_mjcb_time(usual)
