"""MuJoCo's step as JAX functions of one example, which the `mjx` and `fused` engines share."""

from __future__ import annotations

import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl.physics import stages, support
from jaxrl.physics.data import DERIVED, INTEGRATED, SETTABLE, Data, Fields, is_wild
from jaxrl.physics.model import Model
from jaxrl.physics.stages import mjx

_FLOAT32_TOLERANCE = 1e-5  # MJX's solver cannot get closer in float32, and would only keep trying


class Dynamics:
    def __init__(self, model: Model, dtype: Any, *, sparse: bool = False) -> None:
        support.check_mjx_is_faithful(model.mj)
        mj = copy.copy(model.mj)
        mj.opt.enableflags &= ~support.DIAGNOSTIC_FLAGS
        if not support.has_contacts(mj):  # MJX refuses pairs that it lacks even then
            mj.geom_contype[:] = mj.geom_conaffinity[:] = 0
        if sparse:
            mj.opt.jacobian = mjx.JacobianType.SPARSE
        if dtype == np.float32:
            mj.opt.tolerance = max(mj.opt.tolerance, _FLOAT32_TOLERANCE)
        with jax.ensure_compile_time_eval():
            self._model = mjx.put_model(mj, impl="jax")
            self._blank = mjx.make_data(mj, impl="jax")
        self._timestep = mj.opt.timestep

    def step(
        self, data: Data, overrides: Fields, n_sub_steps: int | jax.Array, legacy: bool
    ) -> tuple[Fields, jax.Array]:
        m, start = self._with(overrides), data.time

        def substep(i: jax.Array, carry: tuple[Data, jax.Array]) -> tuple[Data, jax.Array]:
            data, diverged = carry
            d = stages.step(m, self._load(data))
            # Adding one time step after another would drift in float32.
            d = d.replace(time=start + (i + 1).astype(start.dtype) * self._timestep)
            diverged |= is_wild(data.qpos, data.qvel, d.qacc)
            return data.replace(**_read(d, data, (*INTEGRATED, *DERIVED))), diverged

        # MuJoCo clamps a limited control before it looks for a wild one.
        diverged = is_wild(jnp.where(m.actuator_ctrllimited, jnp.sign(data.ctrl), data.ctrl))
        with jax.default_matmul_precision("highest"):
            data, diverged = jax.lax.fori_loop(0, n_sub_steps, substep, (data, diverged))
            if legacy:
                d = stages.position_and_velocity(m, self._load(data))
                data = data.replace(**_read(d, data, DERIVED))
        return {name: getattr(data, name) for name in (*INTEGRATED, *DERIVED)}, diverged

    def forward(self, data: Data, overrides: Fields, actuation: bool) -> tuple[Fields, jax.Array]:
        m, d = self._with(overrides), self._load(data)
        if not actuation:
            flags = m.opt.disableflags | mjx.DisableBit.ACTUATION
            m = m.tree_replace({"opt.disableflags": flags})
            d = d.replace(actuator_force=jnp.zeros_like(d.actuator_force))
        with jax.default_matmul_precision("highest"):
            return _read(stages.forward(m, d), data, DERIVED), jnp.array(False)

    def _with(self, overrides: Fields) -> mjx.Model:
        paths = {"opt.gravity" if name == "gravity" else name: x for name, x in overrides.items()}
        return self._model.tree_replace(paths)

    def _load(self, data: Data) -> mjx.Data:
        names = (*SETTABLE, "sensordata", "actuator_force")  # those two outlast a legacy step
        return self._blank.replace(**{name: getattr(data, name) for name in names})


def _read(d: mjx.Data, like: Data, names: tuple[str, ...]) -> Fields:
    def read(name: str) -> jax.Array:
        if name == "ncon":  # MJX's own is the number of slots
            contact = d._impl.contact
            return jnp.sum(contact.dist < contact.includemargin, dtype=jnp.int32)
        return jnp.reshape(getattr(d, name), getattr(like, name).shape)

    return {name: read(name) for name in names}
