"""The engines that compile `Dynamics`: `mjx` with XLA, and `fused` into kernels."""

from __future__ import annotations

import abc
import functools
import importlib.metadata
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl import fuse
from jaxrl._core.types import PyTree
from jaxrl.physics import support
from jaxrl.physics.data import POSE, SETTABLE, STORED, Data, Deferred, Fields, is_bad
from jaxrl.physics.engine import Engine, Result
from jaxrl.physics.model import PLACEMENTS, Model, among

if TYPE_CHECKING:
    from jaxrl.physics.dynamics import Dynamics

Function = Callable[[Fields, Fields], Fields]


class CompiledEngine(Engine):
    def __init__(self, model: Model, dtype: np.dtype) -> None:
        super().__init__(model, dtype)
        support.check_mjx_is_faithful(model.mj)
        self._functions: dict[str, Function] = {}
        self._variants: dict[Model, Dynamics] = {}
        # Trace now, so that `auto` can still choose another engine if this one fails.
        jax.eval_shape(lambda: self._substep(_stored(self.rest()), {}))

    @abc.abstractmethod
    def _compile(self, name: str, function: Function) -> Function:
        """`function`, which is the method of `Dynamics` with that name."""

    def step(self, data: Data, overrides: Fields, n_sub_steps: int, legacy: bool) -> Result:
        steps = functools.partial(self._steps, n_sub_steps=n_sub_steps, legacy=legacy)
        state, pose, diverged = self.enclose(steps, _stored(data), overrides)
        return state | {"kinematics": self._deferred(pose, overrides)}, diverged

    def forward(self, data: Data, overrides: Fields, actuation: bool) -> Result:
        state = _stored(data)
        sensed = self._run(
            "forward" if actuation else "forward_without_actuation", state, overrides
        )
        return sensed | {"kinematics": self._deferred(state, overrides)}, jnp.array(False)

    def derive(self, names: tuple[str, ...], overrides: Fields) -> Fields:
        return among(names, self._run("derive", self.model.start_pose(overrides), overrides))

    def rest(self) -> Data:
        state = self.model.rest_fields(STORED, self.dtype)
        return Data(**state, kinematics=self._deferred(state, {}))

    def kinematic(self, name: str, pose: Fields, overrides: Fields) -> jax.Array:
        with jax.enable_x64(self.dtype == jnp.float64):  # a state may be read after the mode ends
            return self._run("count_contacts" if name == "ncon" else "frames", pose, overrides)[
                name
            ]

    def _deferred(self, state: Fields, overrides: Fields) -> Deferred:
        return Deferred(_pose(state), among(PLACEMENTS, overrides), self)

    def _steps(
        self, state: Fields, overrides: Fields, n_sub_steps: int, legacy: bool
    ) -> tuple[Fields, Fields, jax.Array]:
        """The new state, the pose that the kinematic fields describe, and whether it diverged."""
        start, mj = state["time"], self.model.mj

        def substep(i: jax.Array, carry: PyTree) -> tuple[Fields, Fields, jax.Array]:
            state, pose, diverged = carry
            new = dict(self._substep(state, overrides))
            pose = pose | {"qpos": new.pop("seen_qpos"), "qvel": new.pop("seen_qvel")}
            diverged |= new.pop("diverged")
            # Adding one time step after another would drift in float32.
            new["time"] = start + (i + 1).astype(start.dtype) * mj.opt.timestep
            return state | new, pose, diverged

        # MuJoCo clamps a limited control before it looks for a bad one.
        ctrl = jnp.where(mj.actuator_ctrllimited, jnp.sign(state["ctrl"]), state["ctrl"])
        carry = state, _pose(state), is_bad(ctrl)
        state, pose, diverged = jax.lax.fori_loop(0, n_sub_steps, substep, carry)
        if legacy:
            return state | self._run("sense", state, overrides), _pose(state), diverged
        return state, pose, diverged

    def _substep(self, state: Fields, overrides: Fields) -> Fields:
        return self._run("substep", {name: state[name] for name in SETTABLE}, overrides)

    def _run(self, name: str, state: Fields, overrides: Fields) -> Fields:
        def function(state: Fields, overrides: Fields) -> Fields:
            model = self.model.with_friction_loss if "dof_frictionloss" in overrides else self.model
            with jax.default_matmul_precision("highest"):
                return getattr(self._dynamics(model), name)(state, overrides)

        if name not in self._functions:
            self._functions[name] = self._compile(name, function)
        return self._functions[name](state, overrides)

    def _dynamics(self, model: Model) -> Dynamics:
        from jaxrl.physics.dynamics import Dynamics  # with a warm cache, MJX is never imported

        if model not in self._variants:
            self._variants[model] = Dynamics(model, self.dtype)
        return self._variants[model]


class MjxEngine(CompiledEngine):
    name = "mjx"

    def _compile(self, name: str, function: Function) -> Function:
        return jax.jit(function)


class FusedEngine(CompiledEngine):
    name = "fused"

    def enclose(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        return fuse.enclose(function, *args)

    def _compile(self, name: str, function: Function) -> Function:
        versions = mujoco.__version__, importlib.metadata.version("mujoco-mjx")
        code = fuse.sources(Path(__file__).parent), versions
        return fuse.fuse(function, key=(code, self.model.digest, self.dtype, name))


def _stored(data: Data) -> Fields:
    return {name: getattr(data, name) for name in STORED}


def _pose(state: Fields) -> Fields:
    return {name: state[name] for name in POSE}
