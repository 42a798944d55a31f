"""A compiled MuJoCo model as static data, and the fields of it that may vary."""

from __future__ import annotations

import copy
import functools
import hashlib
import operator
from collections.abc import Callable, Container, Iterable
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np
from jax.typing import DTypeLike

from jaxrl._core import messages
from jaxrl.physics.data import FIELDS, Fields

VISUAL = (
    "cam_fovy", "cam_pos", "cam_quat", "geom_rgba", "light_ambient", "light_diffuse", "light_dir",
    "light_specular", "mat_rgba", "site_rgba", "tendon_rgba",
)  # fmt: skip
"""Variable fields that only images depend on, and that no step is given."""

_KNOWN_IN_ADVANCE = (
    "actuator_biasprm", "actuator_forcerange", "actuator_gainprm", "geom_size", "qpos0", *VISUAL,
)  # fmt: skip
"""Variable fields that are NumPy arrays until they are overridden, for tasks to use as numbers."""

VARIABLE = tuple(sorted((
    "actuator_gear", "body_inertia", "body_ipos", "body_mass", "body_pos", "body_quat",
    "dof_armature", "dof_damping", "dof_frictionloss", "geom_friction", "geom_pos", "geom_quat",
    "gravity", "hfield_data", "jnt_stiffness", "light_pos", "pair_friction", "site_pos",
    "site_quat", "wrap_prm", *_KNOWN_IN_ADVANCE,
)))  # fmt: skip
"""The fields that `with_model` accepts."""

PLACEMENTS = (
    "body_ipos", "body_mass", "body_pos", "body_quat", "geom_pos", "geom_quat", "geom_size",
    "qpos0", "site_pos", "site_quat",
)  # fmt: skip
"""Those that the kinematic fields of `Data` depend on, a terrain aside."""

TERRAIN, TERRAIN_DIGEST = "hfield_data", "hfield_digest"


def among(names: Container[str], overrides: Fields) -> Fields:
    return {name: x for name, x in overrides.items() if name in names}


def path(field: str) -> str:
    """Where a model keeps a field."""
    return "opt.gravity" if field == "gravity" else field


class Model:
    """A private copy of an `MjModel` that hashes by content, so equal models share traces."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.mj = copy.copy(model)
        saved = np.zeros(mujoco.mj_sizeModel(model), np.uint8)
        mujoco.mj_saveModel(model, None, saved)
        self.digest = hashlib.sha256(saved.data).hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Model({self.digest[:8]})"

    def default(self, field: str) -> np.ndarray:
        """The model's own value for a field."""
        return operator.attrgetter(path(field))(self.mj)

    @functools.cached_property
    def rest(self) -> dict[str, np.ndarray]:
        """Each field of `Data` in the model's default state, with actuation off."""
        model = copy.copy(self.mj)
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_ACTUATION
        data = mujoco.MjData(model)
        mujoco.mj_forward(model, data)
        mujoco.mj_rnePostConstraint(model, data)
        return {name: np.array(getattr(data, name)) for name in FIELDS}

    def rest_fields(self, names: Iterable[str], dtype: DTypeLike) -> Fields:
        return {x: jnp.asarray(self.rest[x], jnp.int32 if x == "ncon" else dtype) for x in names}

    def start_pose(self, overrides: Fields) -> Fields:
        """Where joints and mocap bodies start, as far as the overrides change that."""
        bodies = np.flatnonzero(self.mj.body_mocapid >= 0)
        poses = among(("body_pos", "body_quat"), overrides)
        found = {name.replace("body", "mocap"): x[bodies] for name, x in poses.items()}
        return found | ({"qpos": overrides["qpos0"]} if "qpos0" in overrides else {})

    def keyframe(self, key: str | int | jax.Array) -> dict[str, jax.Array | np.ndarray]:
        """The fields of `Data` that a `<key>` sets."""
        mj = self.mj
        names = [mj.key(i).name for i in range(mj.nkey)]
        if not names:
            raise ValueError(f"The model has no keyframes, and so none called {key!r}.")
        if isinstance(key, str) and (not key or key not in names):
            raise ValueError(messages.unknown("keyframe", key, [x for x in names if x]))
        stored = {x: getattr(mj, f"key_{x}") for x in ("time", "qpos", "qvel", "act", "ctrl")}
        stored |= {"mocap_pos": mj.key_mpos, "mocap_quat": mj.key_mquat}
        stored = {name: x.reshape(mj.nkey, *self.rest[name].shape) for name, x in stored.items()}
        if isinstance(key, jax.core.Tracer):
            exists = (key >= 0) & (key < mj.nkey)
            return {
                name: jnp.where(exists, jnp.asarray(x)[key], jnp.nan) for name, x in stored.items()
            }
        number = names.index(key) if isinstance(key, str) else operator.index(key)
        if not 0 <= number < mj.nkey:
            raise ValueError(f"The model has keyframes 0 to {mj.nkey - 1}, and no {number}.")
        return {name: x[number] for name, x in stored.items()}

    @functools.cached_property
    def with_friction_loss(self) -> Model:
        """The model with some in every joint, for engines that make room for it in advance."""
        model = copy.copy(self.mj)
        model.dof_frictionloss[:] = 1
        return Model(model)


class _Constant(np.ndarray):
    """A NumPy array that also has JAX's `at`."""

    @property
    def at(self) -> Any:
        return jnp.array(np.asarray(self)).at


class ModelView:
    """Read-only access to a model, or to its options, with the overrides in place.

    Fields that can vary have `at`. Most are JAX arrays, as is all that an override has changed.
    The others are NumPy arrays, usable at trace time.
    """

    def __init__(self, source: object, changed: Callable[[str], jax.Array | None]) -> None:
        self._source = source
        self._changed = changed

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if not hasattr(self._source, name):
            raise AttributeError(messages.unknown("field of the model", name, self._names()))
        value = getattr(self._source, name)
        if name == "opt":
            return ModelView(value, self._changed)
        if (changed := self._changed(name)) is not None:
            return changed
        if name in VARIABLE and name not in _KNOWN_IN_ADVANCE:
            return jnp.array(value)
        if isinstance(value, np.ndarray):
            value = value.view(_Constant if name in VARIABLE else np.ndarray)
            value.flags.writeable = False
        elif not isinstance(value, int | float | bytes):
            raise AttributeError(
                f"`physics.model` has MjModel's arrays and numbers, but not {name!r}. "
                "To look an element up by name, use `physics.named.model`."
            )
        return value

    def _names(self) -> list[str]:
        options = (f"opt.{x}" for x in dir(getattr(self._source, "opt", None)) if x[0] != "_")
        return [*(x for x in dir(self._source) if x[0] != "_"), *options]

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_"):
            raise AttributeError("A model cannot be changed in place. Use `physics.with_model`.")
        super().__setattr__(name, value)
