"""The `native` engine: C MuJoCo on its own thread pool, called from inside `jit`."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import batch as mj_batch

from jaxrl import fuse
from jaxrl._core import devices
from jaxrl._core.types import PyTree
from jaxrl.physics import mjlog
from jaxrl.physics.data import DERIVED, INTEGRATED, SETTABLE, Data, Fields
from jaxrl.physics.engine import Engine, Result
from jaxrl.physics.model import TERRAIN_DIGEST, Model
from jaxrl.physics.native_models import (
    Arrays,
    Models,
    SeparateModels,
    SharedModel,
    with_force_sensor,
)

# A batch is not thread-safe and MuJoCo's clock is global. Each call uses every
# core, so little is lost by taking turns.
_TURN = threading.Lock()

# Any C function that returns a constant double will do. `None` would select the real clock.
_STOPPED_CLOCK = ctypes.CFUNCTYPE(ctypes.c_double)(("PyFloat_GetMin", ctypes.pythonapi))

_FEWEST_READINGS = 32
"""Of sensors, or of two bodies' forces, for skipping them to repay a second pass over the batch."""

# The overrides that falsify MuJoCo's bounding volumes, and its notes of which frames coincide.
_MOVES = {"body_ipos", "body_pos", "body_quat", "geom_pos", "geom_quat", "geom_size"}
_FRAME_INPUTS = {
    "body_sameframe": {"body_ipos"},
    "body_simple": {"body_ipos"},  # it is refused if a body that moves is simple
    "geom_sameframe": {"body_ipos", "geom_pos", "geom_quat"},
    "site_sameframe": {"body_ipos", "site_pos", "site_quat"},
}

Pass = Callable[[Models, np.ndarray | None], None]
Operation = tuple[str, *tuple[int, ...]]
"""The name of a method of `_Simulator`, and its first arguments."""


class NativeEngine(Engine):
    name = "native"

    def step(self, data: Data, overrides: Fields, n_sub_steps: int, legacy: bool) -> Result:
        return self._simulate(("step", n_sub_steps, legacy), INTEGRATED + DERIVED, data, overrides)

    def forward(self, data: Data, overrides: Fields, actuation: bool) -> Result:
        return self._simulate(("forward", actuation), DERIVED, data, overrides)

    def derive(self, names: tuple[str, ...], overrides: Fields) -> Fields:
        types = {x: jax.ShapeDtypeStruct(self.model.default(x).shape, self.dtype) for x in names}
        return self._call(("set_const",), types, {"time": jnp.zeros(())}, overrides)

    def _simulate(
        self, operation: Operation, outputs: tuple[str, ...], data: Data, overrides: Fields
    ) -> Result:
        rest = self.model.rest
        fields = {
            name: jax.ShapeDtypeStruct(rest[name].shape, np.int32 if name == "ncon" else self.dtype)
            for name in outputs
            if rest[name].size
        }
        state = {name: getattr(data, name) for name in SETTABLE}
        return self._call(operation, (fields, jax.ShapeDtypeStruct((), bool)), state, overrides)

    def _call(self, operation: Operation, types: PyTree, *inputs: Fields) -> PyTree:
        """Runs `operation` once for a whole batch: in place on a CPU, and otherwise by copying."""
        run = functools.partial(getattr(self._simulator, operation[0]), *operation[1:])

        def by_copy(*arrays: Arrays) -> PyTree:
            batch_shape = arrays[0]["time"].shape
            results = jax.tree.map(lambda x: np.empty((*batch_shape, *x.shape), x.dtype), types)
            run(results, *jax.tree.map(np.asarray, arrays))
            return results

        call = functools.partial(
            jax.lax.platform_dependent,
            cpu=functools.partial(fuse.callback, (self.model.digest, operation), run, types),
            default=functools.partial(
                jax.pure_callback, by_copy, types, vmap_method="broadcast_all"
            ),
        )
        filled = ({name: x for name, x in fields.items() if x.size} for fields in inputs)
        return self.without_derivative(call, *filled)

    @functools.cached_property
    def _simulator(self) -> _Simulator:
        simulator = _simulator_of(self.model)
        weakref.finalize(self, simulator.batches.clear).atexit = False
        return simulator


class _Simulator:
    """C MuJoCo on one model. A method fills `results` from arrays with the same leading axes.

    It lasts as long as the process, since a program may. Its batches, with their threads and
    memory, go with an engine, and are made again if a program still needs them.
    """

    def __init__(self, model: Model) -> None:
        self.model = model
        self.batches: dict[tuple[str, tuple[str, ...]], Models] = {}

    def step(self, n_sub_steps: int, legacy: bool, results: PyTree, *inputs: Arrays) -> None:
        stage = mujoco.mjtStage.mjSTAGE_VEL if legacy else mujoco.mjtStage.mjSTAGE_NONE
        # Only the last substep's sensor readings are seen, unless a plugin looks at them.
        model, unseen = self.model.mj, n_sub_steps - 1
        passes: list[Pass] = []
        if (model.nsensor + model.nbody // 2) * unseen >= _FEWEST_READINGS and not model.nplugin:
            passes.append(functools.partial(_step_without_sensors, nstep=unseen))
            n_sub_steps = 1
        passes.append(lambda models, ids: models.batch.step(ids, n_sub_steps, stage))
        self._run(passes, True, results, *inputs)

    def forward(self, actuation: bool, results: PyTree, *inputs: Arrays) -> None:
        self._run([lambda models, ids: models.batch.forward(ids)], actuation, results, *inputs)

    def set_const(self, results: Arrays, state: Arrays, overrides: Arrays) -> None:
        if not (count := state["time"].size):
            return
        with _TURN, mjlog.muted("console", "file"), _untimed():
            models = self._models("constants", count, tuple(overrides))
            models.write(count, overrides)
            failed = _attempt([lambda models, ids: models.batch.set_const(ids)], models, count)
            for name, result in results.items():
                values = models.batch.expand(name)[:count].copy()
                values[failed] = np.nan
                result[...] = values.reshape(result.shape)

    def _run(
        self, passes: Sequence[Pass], actuation: bool, results: PyTree, *inputs: Arrays
    ) -> None:
        (fields, diverged), (state, overrides) = results, inputs
        count = diverged.size
        if not count:
            return
        with _TURN, mjlog.muted("console", "file"), _untimed():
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
                    values = batch.bind(name)[:count]
                    values = values[:, : result.shape[-1]] if name == "sensordata" else values
                    result[...] = values.reshape(result.shape)

    def _models(self, use: str, count: int, overridden: tuple[str, ...]) -> Models:
        """A batch of at least `count` simulations, kept for the next call."""
        models = self.batches.get((use, overridden))
        if models is None or models.batch.nsim < count:
            model = with_force_sensor(self.model.mj)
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
            self.batches[use, overridden] = models
        return models


_simulator_of = functools.cache(_Simulator)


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


def _step_without_sensors(models: Models, ids: np.ndarray | None, nstep: int) -> None:
    usual = models.batch.model.opt.disableflags
    if mujoco.get_mjcb_control() is None:  # a controller may read them
        models.disable(usual | int(mujoco.mjtDisableBit.mjDSBL_SENSOR))
    try:
        models.batch.step(ids, nstep)
    finally:
        models.disable(usual)


@contextlib.contextmanager
def _untimed() -> Iterator[None]:
    """Stops MuJoCo's profiler, which reads the clock around every stage of every substep."""
    usual = mujoco.get_mjcb_time()
    mujoco.set_mjcb_time(_STOPPED_CLOCK)
    try:
        yield
    finally:
        mujoco.set_mjcb_time(usual)
