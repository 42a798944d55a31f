"""A MuJoCo simulation as a pytree."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import Self

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from dm_env import specs
from flax import struct
from jax.typing import ArrayLike

from jaxrl._core import messages
from jaxrl._core.types import PyTree, StrPath
from jaxrl.control import Physics
from jaxrl.physics import constants, mjcf, mjlog, override_checks, quaternions, raycasting
from jaxrl.physics.data import DERIVED, LARGEST_VALUE, SETTABLE, Data, Fields, is_bad
from jaxrl.physics.engine import Engine
from jaxrl.physics.model import PLACEMENTS, TERRAIN, TERRAIN_DIGEST, VISUAL, Model, ModelView, among
from jaxrl.physics.named import Named, NamedFields
from jaxrl.physics.native_models import digest
from jaxrl.physics.raycasting import moment, optics
from jaxrl.physics.selection import Verdict, make_engine


class MujocoPhysics(Physics):
    """MuJoCo on one of four engines. Build it with one of the `from_...` methods.

    Its leaves are `data`, the model fields given to `with_model`, and the constants that depend
    on those. The rest is static.
    """

    data: Data
    overrides: Fields
    _unstable: jax.Array
    backend: Engine = struct.field(pytree_node=False)

    @classmethod
    def from_model(
        cls, model: mujoco.MjModel, engine: str = "auto", *, verdict: Verdict | None = None
    ) -> Self:
        """A simulation of a copy of `model`, in its default state.

        Args:
          model: a compiled MuJoCo model.
          engine: "fused", "native", "mjx", "warp" or "auto". One that is asked for by name raises
            `NotImplementedError` if it cannot run the model, and warns if it differs from C MuJoCo.
          verdict: internal: what the suite's parity tests found on this model.
        """
        if not isinstance(model, mujoco.MjModel):
            advice = " Call its `compile()`." if isinstance(model, mujoco.MjSpec) else ""
            raise TypeError(f"The model must be an MjModel, not {type(model).__name__}.{advice}")
        built = make_engine(engine, Model(model), jnp.result_type(float), verdict)
        return cls(built.rest(), {}, jnp.array(False), built)

    @classmethod
    def from_xml_path(cls, path: StrPath, engine: str = "auto") -> Self:
        """`from_model` for an MJCF file. A fault in it raises `ValueError`, with file and line."""
        with mjlog.muted("file"):
            return cls.from_model(mjcf.from_path(path), engine)

    @classmethod
    def from_xml_string(
        cls, xml: str, engine: str = "auto", *, assets: Mapping[str, bytes] | None = None
    ) -> Self:
        """`from_model` for MJCF text. `assets` has the contents of any files that it names."""
        with mjlog.muted("file"):
            return cls.from_model(mjcf.from_string(xml, assets or {}), engine)

    @property
    def engine(self) -> str:
        return self.backend.name

    @property
    def model(self) -> ModelView:
        """`MjModel`'s arrays and numbers, read-only, with the overrides of `with_model`."""
        return ModelView(self.backend.model.mj, self._changed)

    @property
    def named(self) -> Named:
        """`model` and `data` indexed by name, as in `physics.named.data.xpos["torso", "z"]`."""
        model = self.backend.model
        return Named(NamedFields(model, self.model), NamedFields(model, self.data))

    def with_data(self, **fields: ArrayLike) -> Self:
        """Sets fields of `data`. Derived fields are stale until `forward` or `step`."""
        for name in fields:
            if name in DERIVED:
                raise ValueError(f"{name} is derived from the state, and cannot be set.")
            if name not in SETTABLE:
                raise ValueError(messages.unknown("settable field", name, SETTABLE))
        rest = self.backend.model.rest
        arrays = {name: self._fit(name, value, rest[name]) for name, value in fields.items()}
        return self.replace(data=self.data.replace(**arrays))

    def with_model(self, **fields: ArrayLike) -> Self:
        """Overrides fields of the model, and recomputes the constants that depend on them.

        Derived fields of `data` are stale until `forward` or `step`. The first override of a
        field adds leaves, so make it no later than `initialize_episode`.
        """
        model, arrays = self.backend.model, {}
        for name, value in fields.items():
            override_checks.check_field(model.mj, self.engine, name)
            override_checks.check_filling(name, value, model.default(name).shape)
            array = self._fit(name, value, model.default(name))
            override_checks.check_value(model.mj, name, value, array.shape)
            if name.endswith("_quat"):  # as MuJoCo's compiler does
                array /= jnp.linalg.norm(array, axis=-1, keepdims=True)
            if name == "qpos0":
                array = self._each(functools.partial(quaternions.normalise_joints, model.mj))(array)
            if name == TERRAIN and array.size:
                arrays[TERRAIN_DIGEST] = self._each(digest)(array)
            arrays[name] = array
        overrides = self.overrides | arrays
        if names := constants.dependents(model.mj, fields):
            overrides |= self._derived(self.backend, names, overrides)
        data = self.data.before_overriding(
            among(PLACEMENTS, arrays), lambda x: self._fit(x, model.default(x), model.default(x))
        )
        return self.replace(data=data, overrides=overrides)

    def set_control(self, control: ArrayLike) -> Self:
        return self.with_data(ctrl=control)

    def action_spec(self) -> specs.BoundedArray:
        """The actuators' control ranges. An actuator with none is bounded by 1e10."""
        model = self.backend.model.mj
        unlimited = [-LARGEST_VALUE, LARGEST_VALUE]
        low, high = np.where(
            model.actuator_ctrllimited[:, None], model.actuator_ctrlrange, unlimited
        ).T
        return specs.BoundedArray((model.nu,), self.backend.dtype, low, high)

    def step(self, n_sub_steps: int = 1) -> Self:
        if operator.index(n_sub_steps) < 1:
            raise ValueError(f"n_sub_steps must be at least 1, not {n_sub_steps}.")
        return _step(self._one(), n_sub_steps)

    def forward(self) -> Self:
        """Brings the derived fields up to date, without advancing time."""
        return _forward(self._one(), actuation=True)

    def reset(self) -> Self:
        """The model's default state. Overrides stay."""
        data = self.backend.rest().replace(**self.backend.model.start_pose(self.overrides))
        physics = self._one().replace(data=data, _unstable=jnp.array(False))
        return physics.after_reset() if self.overrides else physics

    def keyframe(self, key: str | int | jax.Array) -> Self:
        """`reset`, and then the state and controls of the model's `<key>` of that name or number.

        Derived fields are those of `after_reset`. A traced number that is no key's gives NaN.
        """
        return self.reset().with_data(**self.backend.model.keyframe(key)).after_reset()

    def after_reset(self) -> Self:
        """`forward` with actuation off, since there is no control signal yet."""
        return _forward(self._one(), actuation=False)

    def render(
        self,
        height: int = 240,
        width: int = 320,
        camera_id: int | str = -1,
        *,
        depth: bool = False,
        segmentation: bool = False,
    ) -> jax.Array:
        """dm_control's image of the derived fields as they are, by casting rays. It is pure.

        Args:
          height: in pixels. Like the other arguments, it is static under `jit`.
          width: in pixels.
          camera_id: the name or number of a camera of the model, or -1 for the default view.
          depth: whether to give float32 [height, width], distances along the camera's axis.
          segmentation: whether to give int32 [height, width, 2], the number and `mjtObj` of what
            each pixel shows, or -1 and -1.

        Returns:
          By default, uint8 RGB [height, width, 3]. A batch of simulations adds its axes in front.

        Raises:
          NotImplementedError: if the model shows what rays cannot draw, such as a mesh.
        """
        if depth and segmentation:
            raise ValueError("An image holds either depth or segmentation. Render it twice.")
        raycasting.check_size(height, width, np.size(self.data.time))
        model = self.backend.model
        now = moment.Moment(
            {x: getattr(self.data, x) for x in moment.POSES} | self.overrides, model
        )
        number = optics.camera_number(model.mj, camera_id)
        kind = "depth" if depth else "segmentation" if segmentation else "colour"
        return self._each(lambda x: raycasting.draw(x, number, int(height), int(width), kind))(now)

    def time(self) -> jax.Array:
        return self.data.time

    def timestep(self) -> float:
        return float(self.backend.model.mj.opt.timestep)

    def check_divergence(self) -> jax.Array:
        """Whether the state is not finite or beyond 1e10, or was so in any step since `reset`."""
        return self._unstable | is_bad(self.data.qpos, self.data.qvel)

    def enclose(self, function: Callable[..., PyTree], *args: PyTree) -> PyTree:
        return self.backend.enclose(function, *args)

    def _fit(self, name: str, value: ArrayLike, example: np.ndarray) -> jax.Array:
        """`value` with a field's shape and type. A scalar fills the field."""
        array = jnp.asarray(value, self.backend.dtype)
        batch_shape = jnp.shape(self.data.time)
        if array.shape not in ((), example.shape, (*batch_shape, *example.shape)):
            raise ValueError(f"{name} must have shape {example.shape}, not {array.shape}.")
        return jnp.broadcast_to(array, (*batch_shape, *example.shape))

    def _changed(self, name: str) -> jax.Array | None:
        """A field of the model, unless it is as it was compiled."""
        if name in self.overrides:
            return self.overrides[name]
        model, inputs = self.backend.model, among(constants.INPUTS, self.overrides)
        if name in constants.ON_REQUEST and inputs and model.default(name).size:
            host = make_engine("native", model, self.backend.dtype)
            return self._derived(host, (name,), inputs)[name]
        return None

    def _derived(self, engine: Engine, names: tuple[str, ...], overrides: Fields) -> Fields:
        derive = functools.partial(_derive, engine, names)
        return self._each(derive)(among(constants.INPUTS, overrides))

    def _each(self, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
        """`function` of one simulation, mapped over any batch axes."""
        for _ in jnp.shape(self.data.time):
            function = jax.vmap(function)
        return function

    def _one(self) -> Self:
        if jnp.ndim(self.data.time):
            raise ValueError("This is a batch of simulations. Call its methods under `jax.vmap`.")
        return self

    def _updated(self, fields: Fields, diverged: jax.Array) -> Self:
        return self.replace(data=self.data.updated(fields), _unstable=self._unstable | diverged)


@jax.jit(static_argnames="n_sub_steps")
def _step(physics: MujocoPhysics, n_sub_steps: int) -> MujocoPhysics:
    engine, legacy = physics.backend, physics.legacy_step
    return physics._updated(*engine.step(physics.data, _felt(physics), n_sub_steps, legacy))


@jax.jit(static_argnames=("engine", "names"))
def _derive(engine: Engine, names: tuple[str, ...], overrides: Fields) -> Fields:
    return engine.derive(names, overrides)


@jax.jit(static_argnames="actuation")
def _forward(physics: MujocoPhysics, actuation: bool) -> MujocoPhysics:
    return physics._updated(*physics.backend.forward(physics.data, _felt(physics), actuation))


def _felt(physics: MujocoPhysics) -> Fields:
    return {name: x for name, x in physics.overrides.items() if name not in VISUAL}
