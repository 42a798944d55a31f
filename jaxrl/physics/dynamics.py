"""MuJoCo's physics as JAX functions of one example, which the `mjx` and `fused` engines share.

Each takes some fields of the state, and the overrides of the model.
"""

import copy
import dataclasses

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import contacts, integrators, pairs, sensors, set_const, stages, support
from jaxrl.physics.data import KINEMATIC, SENSED, SETTABLE, Fields, is_bad
from jaxrl.physics.layout import Layout
from jaxrl.physics.model import Model, path
from jaxrl.physics.quiet import mjx

_FLOAT32_TOLERANCE = 1e-5  # MJX's solver cannot get closer in float32, and would only keep trying


class Dynamics:
    def __init__(self, model: Model, dtype: np.dtype) -> None:
        mj = copy.copy(model.mj)
        mj.opt.enableflags &= ~support.DIAGNOSTIC_FLAGS
        mj.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
        # MJX refuses pairs of shapes that it lacks even then, and prepares their meshes.
        mj.geom_contype[:] = mj.geom_conaffinity[:] = 0
        mj.geom_type[pairs.listed(mj)] = mujoco.mjtGeom.mjGEOM_SPHERE
        # Only then does MJX keep to the entries that C MuJoCo has, and do without LAPACK.
        mj.opt.jacobian = mjx.JacobianType.SPARSE
        sensors.hide_from_mjx(mj)
        if dtype == np.float32:
            mj.opt.tolerance = max(mj.opt.tolerance, _FLOAT32_TOLERANCE)
        with jax.ensure_compile_time_eval():
            self._model = mjx.put_model(mj, impl="jax").replace(geom_type=model.mj.geom_type)
            self._blank = mjx.make_data(mj, impl="jax")
            self._layout = Layout.of(model.mj)
        # Friction that is a leaf may turn out to be ice, which makes a pyramid stiff.
        is_stiff = self._layout.is_stiff or not pairs.is_elliptic(mj)
        self._layout_for_ice = dataclasses.replace(self._layout, is_stiff=is_stiff)
        self._rest, self._is_damped = model.rest, mj.dof_damping.any()

    def substep(self, state: Fields, overrides: Fields) -> Fields:
        """What `mj_step` changes besides the time, the pose that it last saw, and "diverged"."""
        d, seen_qpos, seen_qvel = integrators.step(*self._load(state, overrides))
        diverged = is_bad(state["qpos"], state["qvel"], d.qacc)
        changed = self._read(d, "qpos", "qvel", "act", "qacc_warmstart", *SENSED)
        return changed | {"seen_qpos": seen_qpos, "seen_qvel": seen_qvel, "diverged": diverged}

    def sense(self, state: Fields, overrides: Fields) -> Fields:
        """`sensordata`, with the sensors of position and velocity brought up to date."""
        return self._read(self._locate(state, overrides), "sensordata")

    def forward(self, state: Fields, overrides: Fields) -> Fields:
        return self._read(stages.forward(*self._load(state, overrides)), *SENSED)

    def forward_without_actuation(self, state: Fields, overrides: Fields) -> Fields:
        return self._read(stages.forward(*self._load(state, overrides), actuation=False), *SENSED)

    def frames(self, pose: Fields, overrides: Fields) -> Fields:
        """The kinematic fields that need no collision detection."""
        return self._read(self._locate(pose, overrides), *(x for x in KINEMATIC if x != "ncon"))

    def count_contacts(self, pose: Fields, overrides: Fields) -> Fields:
        m, d, layout = self._load(pose, overrides)
        return {"ncon": contacts.count(stages.position_and_velocity(m, d, layout)[1], layout)}

    def derive(self, state: Fields, overrides: Fields) -> Fields:
        """The model's constants. `state` has what the overrides change of the start pose."""
        return set_const.derive(*self._load(state, overrides)[:2])

    def _locate(self, state: Fields, overrides: Fields) -> mjx.Data:
        return stages.position_and_velocity(*self._load(state, overrides))[0]

    def _load(self, state: Fields, overrides: Fields) -> tuple[mjx.Model, mjx.Data, Layout]:
        paths = {path(name): x for name, x in overrides.items()}
        if "dof_frictionloss" in paths:  # a row without any would be taken for another kind
            paths["dof_frictionloss"] += mujoco.mjMINVAL
        model = self._model.tree_replace(paths)
        is_damped = self._is_damped or "dof_damping" in overrides
        if not is_damped or model.opt.disableflags & mjx.DisableBit.DAMPER:
            # As in C MuJoCo. MJX would solve for `qacc` a second time, which only adds rounding.
            model = stages.disable(model, mjx.DisableBit.EULERDAMP)
        may_be_ice = overrides.keys() & {"geom_friction", "pair_friction"}
        layout = self._layout_for_ice if may_be_ice else self._layout
        given = {name: x for name, x in state.items() if name in (*SETTABLE, "sensordata")}
        return model, self._blank.replace(**given), layout

    def _read(self, d: mjx.Data, *names: str) -> Fields:
        found = {name: getattr(d._impl if name == "cfrc_ext" else d, name) for name in names}
        return {name: jnp.reshape(x, self._rest[name].shape) for name, x in found.items()}
