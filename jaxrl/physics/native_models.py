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

Arrays = Mapping[str, np.ndarray]

_HEADER_BYTES = 20  # of a saved model, before its sizes
_ALIGNMENT = 64  # of the arrays in a model's buffer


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
    """The model less its pixels, which are 98% of a suite model and play no part in physics.

    MuJoCo cannot resize a compiled model, so they are cut out of its saved form.
    """
    cut = model.ntexdata // _ALIGNMENT * _ALIGNMENT
    if not cut:
        return model
    blank, marker = copy.copy(model), np.random.default_rng(0).bytes(_ALIGNMENT)
    blank.tex_adr[:] = blank.tex_width[:] = blank.tex_height[:] = 0
    blank.tex_data[:_ALIGNMENT] = list(marker)
    saved = np.zeros(mujoco.mj_sizeModel(blank), np.uint8)
    mujoco.mj_saveModel(blank, None, saved)
    sizes = saved[_HEADER_BYTES:][: 8 * saved[:_HEADER_BYTES].view(np.int32)[2]].view(np.int64)
    places = np.isin(sizes, [model.ntexdata, model.nbuffer])
    if places.sum() != 2:  # some other size happens to be the same
        return model
    sizes[places] -= cut
    whole = saved.tobytes()
    start = whole.index(marker)
    return mujoco.MjModel.from_binary_path("m.mjb", {"m.mjb": whole[:start] + whole[start + cut :]})
