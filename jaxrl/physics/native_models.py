"""Gives each simulation of a C MuJoCo batch the model with its own overrides."""

import abc
import copy
import operator
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from mujoco import batch as mj_batch

from jaxrl.physics.model import TERRAIN, TERRAIN_DIGEST, path
from jaxrl.physics.resizing import resized

Arrays = Mapping[str, np.ndarray]


class Models(abc.ABC):
    def __init__(self, model: mujoco.MjModel, count: int, threads: int) -> None:
        self.batch = mj_batch.Batch(model, count, threads)

    @abc.abstractmethod
    def write(self, count: int, overrides: Arrays) -> None:
        """Sets fields of the first `count` simulations, from arrays with any batch axes."""

    @abc.abstractmethod
    def disable(self, flags: int) -> None:
        """Sets `opt.disableflags` in every simulation."""


class SharedModel(Models):
    """One model, of which the batch varies some fields."""

    def write(self, count: int, overrides: Arrays) -> None:
        for name, values in overrides.items():
            target = self.batch.expand(path(name))[:count]
            target[...] = values.reshape(target.shape)

    def disable(self, flags: int) -> None:
        self.batch.expand("opt.disableflags")[:] = flags


class SeparateModels(Models):
    """A model for each simulation, because a batch cannot vary a terrain."""

    def __init__(self, model: mujoco.MjModel, count: int, threads: int) -> None:
        model = _without_textures(model)
        super().__init__(model, count, threads)
        self._models = [copy.copy(model) for _ in range(count)]
        self._options = [model.opt for model in self._models]
        self._written: dict[str, np.ndarray] = {}

    def write(self, count: int, overrides: Arrays) -> None:
        overrides = {name: x.reshape(count, -1) for name, x in overrides.items()}
        for name in overrides.keys() - {TERRAIN_DIGEST}:
            # Comparing two terrains would take as long as copying one.
            marks = overrides[TERRAIN_DIGEST if name == TERRAIN else name]
            if name not in self._written:
                self._written[name] = np.full((len(self._models), marks.shape[1]), np.nan)
            written, field = self._written[name][:count], operator.attrgetter(path(name))
            for i in np.flatnonzero((written != marks).any(axis=1)):
                field(self._models[i]).reshape(-1)[:] = overrides[name][i]
                written[i] = marks[i]
        self.batch.set_models(self._models)

    def disable(self, flags: int) -> None:
        for options in self._options:
            options.disableflags = flags
        self.batch.set_models(self._models)


@jax.jit
def digest(terrain: jax.Array) -> jax.Array:
    """(2,), uint32: a hash that tells terrains apart."""
    bits = jax.lax.bitcast_convert_type(terrain.astype(jnp.float32), jnp.uint32)
    x = bits + np.random.default_rng(0).integers(2**32, size=(2, terrain.size), dtype=np.uint32)
    for odd in np.array([0x85EBCA6B, 0xC2B2AE35], np.uint32):
        x = (x ^ (x >> 15)) * odd
    return (x ^ (x >> 15)).sum(axis=1, dtype=jnp.uint32)


def _without_textures(model: mujoco.MjModel) -> mujoco.MjModel:
    """The model less its pixels, which are 98% of a suite model and play no part in physics."""
    blank = copy.copy(model)
    blank.tex_adr[:] = blank.tex_width[:] = blank.tex_height[:] = 0
    return resized(blank, ntexdata=0)


def with_force_sensor(model: mujoco.MjModel) -> mujoco.MjModel:
    """A copy with one more sensor, for which C MuJoCo computes `cfrc_ext`. A batch has no other
    way to. If the model's own sensors are disabled, they read zero."""
    sensor = {
        "sensor_type": int(mujoco.mjtSensor.mjSENS_FRAMEANGACC),
        "sensor_needstage": int(mujoco.mjtStage.mjSTAGE_ACC),
        "sensor_objtype": int(mujoco.mjtObj.mjOBJ_BODY),
        "sensor_adr": model.nsensordata,
        "sensor_dim": 3,
    } | dict.fromkeys(("sensor_refid", "sensor_plugin", "sensor_historyadr", "names_map"), -1)
    model = copy.copy(model)
    model.names_map[:] = -1  # its parts would move, and a step looks up no names
    more = {"nsensor": 1, "nsensordata": 3, "nnames_map": 2}
    model = resized(model, sensor, **{name: getattr(model, name) + x for name, x in more.items()})
    if model.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_SENSOR:
        model.opt.disableflags &= ~int(mujoco.mjtDisableBit.mjDSBL_SENSOR)
        model.sensor_needstage[:-1] = mujoco.mjtStage.mjSTAGE_NONE
    return model
