"""The `warp` engine: MuJoCo Warp, through MJX. Both are imported only when it is built."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl._core.types import PyTree
from jaxrl.physics import features, pairs, quaternions, support
from jaxrl.physics.data import DERIVED, FORCES, INTEGRATED, SETTABLE, Data, Fields, is_bad
from jaxrl.physics.engine import Engine, Result
from jaxrl.physics.model import Model, among, path
from jaxrl.physics.native import NativeEngine

if TYPE_CHECKING:
    from mujoco import mjx


_WORLDS = "worlds"  # Warp's word for the simulations in a batch
_TOLERANCE = 1e-6  # MuJoCo Warp's own floor for float32, which MJX does not apply
_SPARE_CONTACTS = 1024  # for a batch too small to even out the needs of its members
_CONSTRAINT = 1  # the bit of a contact's type that says it is for the solver
_SAME_CONTACTS = {
    f"{pair} contacts"
    for pair in (
        "plane-sphere", "plane-capsule", "plane-ellipsoid", "sphere-sphere", "sphere-capsule",
        "sphere-cylinder", "capsule-capsule",
    )
}  # fmt: skip
_SETTINGS = {
    "opt._impl.warn_overflow": 0,  # it comes back as data
    "opt._impl.run_rne_postconstraint": True,  # for `cfrc_ext`
    "_impl.has_actuator_wrap": True,  # otherwise decided from the gears, which may be overridden
    # MJX passes these masks as 32-bit integers, which a subtree's velocity sensor does not fit.
    # They serve sensor histories, sleep and `energy`, none of which `Data` has.
    "_impl.sensor_plain_types": 0,
    "_impl.sensor_maybe_plain_types": 0,
}


class WarpEngine(Engine):
    """A simulation that outgrows its buffers is reported as diverged. See `_Capacity`."""

    name = "warp"

    def __init__(self, model: Model, dtype: np.dtype) -> None:
        super().__init__(model, dtype)
        if dtype != np.float32:
            raise NotImplementedError("MuJoCo Warp computes in float32 only, and x64 mode is on")
        self._mjx = _import_mjx()
        self._mj = copy.copy(model.mj)
        self._mj.opt.enableflags &= ~support.DIAGNOSTIC_FLAGS
        self._mj.opt.tolerance = max(self._mj.opt.tolerance, _TOLERANCE)
        with jax.ensure_compile_time_eval():
            self._model = self._mjx.put_model(self._mj, impl="warp").tree_replace(_SETTINGS)
        self._capacity = _Capacity(self._mj, self._model)
        self._host = NativeEngine(model, dtype)
        # Trace now, so that a model which MJX cannot pass to Warp is refused here.
        jax.eval_shape(lambda: self.step(self.rest(), {}, 1, legacy=False))

    def step(self, data: Data, overrides: Fields, n_sub_steps: int, legacy: bool) -> Result:
        return self._call(functools.partial(self._step, n_sub_steps, legacy), data, overrides)

    def forward(self, data: Data, overrides: Fields, actuation: bool) -> Result:
        return self._call(functools.partial(self._forward, actuation), data, overrides)

    def derive(self, names: tuple[str, ...], overrides: Fields) -> Fields:
        """By C MuJoCo, since MJX does not pass on MuJoCo Warp's `set_const`."""
        return self.without_derivative(functools.partial(self._host.derive, names), overrides)

    def _step(self, n_sub_steps: int, legacy: bool, m: mjx.Model, d: mjx.Data) -> Result:
        start = d.time

        def substep(i: jax.Array, carry: tuple[mjx.Data, jax.Array]) -> tuple[mjx.Data, jax.Array]:
            before, diverged = carry
            d = self._mjx.step(m, before)
            # Adding one time step after another would drift in float32.
            d = d.replace(time=start + (i + 1).astype(start.dtype) * self._mj.opt.timestep)
            return d, diverged | is_bad(before.qpos, before.qvel, d.qacc) | _overflowed(d)

        # MuJoCo clamps a limited control before it looks for a bad one.
        diverged = is_bad(jnp.where(m.actuator_ctrllimited, jnp.sign(d.ctrl), d.ctrl))
        d, diverged = jax.lax.fori_loop(0, n_sub_steps, substep, (d, diverged))
        state = {name: getattr(d, name) for name in INTEGRATED}
        forces = among(FORCES, self._derived(d))
        if legacy:
            d = self._position_and_velocity(m, d)
        return state | self._derived(d) | forces, diverged | _overflowed(d)

    def _forward(self, actuation: bool, m: mjx.Model, d: mjx.Data) -> Result:
        if not actuation:
            flags = m.opt.disableflags | self._mjx.DisableBit.ACTUATION
            m = m.tree_replace({"opt.disableflags": flags})
        d = self._mjx.forward(m, d)
        return self._derived(d), _overflowed(d)

    def _position_and_velocity(self, m: mjx.Model, d: mjx.Data) -> mjx.Data:
        """`mj_step1`, which MJX lacks: `mj_forward`, less what depends on the controls."""
        is_late = self._mj.sensor_needstage == mujoco.mjtStage.mjSTAGE_ACC
        new = self._mjx.forward(m.tree_replace({"opt.iterations": 0}), d)
        sensors = jnp.where(np.repeat(is_late, self._mj.sensor_dim), d.sensordata, new.sensordata)
        return new.replace(sensordata=sensors)

    def _call(self, function: Callable[..., Result], data: Data, overrides: Fields) -> Result:
        """`function(m, d)`, with buffers sized for the batch that it is part of."""

        def run(state: Fields, overrides: Fields) -> Result:
            blank = self._blank(len(state["time"]), "dof_frictionloss" in overrides)

            def each(state: Fields, overrides: Fields) -> Result:
                m = self._model.tree_replace({path(name): x for name, x in overrides.items()})
                return function(m, self._place_geoms(m, blank.replace(**state)))

            return jax.vmap(each, axis_name=_WORLDS)(state, overrides)

        state = {name: getattr(data, name) for name in SETTABLE}
        return self.without_derivative(_one_of_a_batch(run), state, overrides)

    def _blank(self, count: int, friction_loss: bool) -> mjx.Data:
        """One world's `mjx.Data`, with the pool of contacts that `count` worlds share."""
        contacts, rows = self._capacity.contacts(count), self._capacity.rows
        rows += friction_loss * int(np.sum(self._mj.dof_frictionloss == 0))
        with jax.ensure_compile_time_eval():
            blank = self._mjx.make_data(self._mj, impl="warp", naconmax=contacts, njmax=rows)
        return jax.tree.map(_as_fill, blank)

    def _place_geoms(self, m: mjx.Model, d: mjx.Data) -> mjx.Data:
        """Warp never updates the pose of a geom that is fixed to the world."""
        mj, pos, quat = self._mj, m.body_pos, m.body_quat
        ancestor = np.where(mj.body_weldid == 0, mj.body_parentid, 0)
        while ancestor.any():
            pos, quat = _compose(m.body_pos[ancestor], m.body_quat[ancestor], pos, quat)
            ancestor = mj.body_parentid[ancestor]
        xpos, xquat = _compose(pos[mj.geom_bodyid], quat[mj.geom_bodyid], m.geom_pos, m.geom_quat)
        return d.tree_replace({"geom_xpos": xpos, "_impl.geom_xquat": xquat})

    def _derived(self, d: mjx.Data) -> Fields:
        def read(name: str) -> jax.Array:
            if name == "ncon":
                return _count_contacts(d)
            return getattr(d._impl if name == "cfrc_ext" else d, name).reshape(
                self.model.rest[name].shape
            )

        return {name: read(name) for name in DERIVED}


def differences(model: mujoco.MjModel) -> list[str]:
    """What the model has on which MuJoCo Warp is known to differ from C MuJoCo."""
    geoms = pairs.colliding(model)
    rubbing = geoms[model.geom_condim[geoms].max(axis=1) > 1]
    friction = np.r_[model.geom_friction[rubbing, 0].ravel(), model.pair_friction[:, 0]]
    ice = ["friction below 0.01"] if np.any(friction < 0.01) else []
    return sorted(features.contacts(model).keys() - _SAME_CONTACTS) + ice


class _Capacity:
    """The sizes of Warp's buffers, which a model can set with `<size nconmax="" njmax=""/>`.

    Each world has its own constraint rows. Contacts, and the pairs of geoms that are near enough
    to be tested, go into one pool, and if that overflows the whole batch has diverged.
    """

    def __init__(self, mj: mujoco.MjModel, m: mjx.Model) -> None:
        geoms = m._impl.nxn_geom_pair_filtered
        is_round = set(mj.geom_type[geoms].flat) <= support.ROUND_GEOMS and not mj.nflex
        self._most = 2 * len(geoms) if is_round else sys.maxsize
        self._share = min(self._most, mj.nconmax if mj.nconmax > 0 else max(48, 2 * mj.nv))
        limits = mj.jnt_limited.sum() + mj.tendon_limited.sum()
        friction = np.count_nonzero(mj.dof_frictionloss) + np.count_nonzero(mj.tendon_frictionloss)
        per_contact = max(m._impl.nmaxcondim, m._impl.nmaxpyramid) * pairs.has_contacts(mj)
        rows = 6 * mj.neq + 2 * limits + friction + per_contact * self._share
        self.rows = int(mj.njmax if mj.njmax > 0 else rows)

    def contacts(self, count: int) -> int:
        """The size of the pool for `count` worlds."""
        return max(1, min(count * self._most, count * self._share + _SPARE_CONTACTS))


def _import_mjx() -> ModuleType:
    try:
        import warp
    except ImportError as error:
        raise ImportError('it needs Warp: pip install "mujoco-mjx[warp]"') from error
    from mujoco import mjx

    # By default Warp announces itself, and later every kernel it loads, on standard output.
    if warp.config.log_level == warp.LOG_INFO:
        warp.config.log_level = warp.LOG_WARNING
    return mjx


def _one_of_a_batch(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Turns a function of a batch into one of an example, that any `vmap`s call only once."""
    batched = jax.custom_batching.custom_vmap(function)

    @batched.def_vmap
    def merge_axes(size: int, is_mapped: PyTree, *args: PyTree) -> PyTree:
        def merge(is_mapped: bool, x: jax.Array) -> jax.Array:
            return jax.lax.collapse(x if is_mapped else jax.lax.broadcast(x, (size,)), 0, 2)

        merged = batched(*jax.tree.map(merge, tuple(is_mapped), args))
        results = jax.tree.map(lambda x: x.reshape(size, len(x) // size, *x.shape[1:]), merged)
        return results, jax.tree.map(lambda _: True, results)

    def single(*args: PyTree) -> PyTree:
        return jax.tree.map(lambda x: x[0], batched(*jax.tree.map(lambda x: x[None], args)))

    return single


def _as_fill(array: jax.Array) -> jax.Array:
    """The same array, which if it is uniform does not become a large constant in the program."""
    values = np.asarray(array)
    if values.size and (values == values.flat[0]).all():
        return jnp.full(values.shape, values.flat[0])
    return array


@jax.vmap
def _compose(
    pos: jax.Array, quat: jax.Array, inner_pos: jax.Array, inner_quat: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The pose of a frame that is given within another."""
    return pos + quaternions.rotate(quat, inner_pos), quaternions.multiply(quat, inner_quat)


def _overflowed(d: mjx.Data) -> jax.Array:
    from mujoco.mjx.third_party.mujoco_warp import OverflowType

    # C MuJoCo too carries on when its solver runs out of iterations.
    harmless = OverflowType.ITERATIONS | OverflowType.LS_ITERATIONS
    return (d._impl.overflow & int(OverflowType.ALL & ~harmless)) != 0


def _count_contacts(d: mjx.Data) -> jax.Array:
    """This world's part of the pool, without the entries that only serve sensors."""
    pool, count = d._impl, jax.lax.axis_size(_WORLDS)
    is_contact = (jnp.arange(pool.naconmax) < pool.nacon) & (pool.contact__type & _CONSTRAINT != 0)
    counts = jnp.bincount(jnp.where(is_contact, pool.contact__worldid, count), length=count)
    return counts[jax.lax.axis_index(_WORLDS)]
