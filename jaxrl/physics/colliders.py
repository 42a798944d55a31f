"""Chooses the routine for each pair of geoms: jaxrl's own or, for meshes and terrains, MJX's."""

import copy
import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import collision, pairs
from jaxrl.physics.collision import terrain
from jaxrl.physics.collision.geometry import Geom, Touch
from jaxrl.physics.quiet import mjx

_LIGHT = {"plane", "sphere", "capsule"}


@dataclasses.dataclass(frozen=True, eq=False)
class Routine:
    """Exactly one of its functions is given.

    Attributes:
      of_pair: a collider.
      of_scene: from MJX's model and data, the touches of all its pairs, (pairs, touches, ...).
      is_light: whether its code is short enough to repeat for each pair.
    """

    touches: int
    of_pair: Callable[[Geom, Geom, jax.Array], Touch] | None = None
    of_scene: Callable[[mjx.Model, mjx.Data], Touch] | None = None
    is_light: bool = False


def routines(mj: mujoco.MjModel, geoms: np.ndarray) -> list[Routine]:
    """One for each pair. Pairs of the same shapes share theirs."""
    kinds = np.column_stack([mj.geom_type[geoms], mj.geom_dataid[geoms]])
    is_primitive = ~np.isin(pairs.shapes(mj)[geoms], ["mesh", "hfield", "sdf"])
    kinds[:, 2:][is_primitive] = -1  # one that was fitted to a mesh keeps its number
    unique, inverse = np.unique(kinds, axis=0, return_inverse=True)
    found = [_routine(mj, geoms[inverse.ravel() == i]) for i in range(len(unique))]
    return [found[i] for i in inverse.ravel()]


def _routine(mj: mujoco.MjModel, geoms: np.ndarray) -> Routine:
    first, second = pairs.shapes(mj)[geoms[0]]
    if (first, second) == ("hfield", "sphere"):
        own = terrain.find(mj, mj.geom_dataid[geoms[0, 0]], mj.geom_size[geoms[:, 1], 0].max())
    else:
        multiple = not mj.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_MULTICCD
        own = collision.find(first, second, multiple=multiple)
    if own:
        return Routine(own.touches, own.function, is_light={first, second} <= _LIGHT)
    try:
        return _from_mjx(mj, geoms)
    except (NotImplementedError, ValueError, KeyError) as error:
        raise NotImplementedError(
            f"it lacks {pairs.describe(mj, geoms)}. {pairs.REMEDY}, or use engine='native'"
        ) from error


def _from_mjx(mj: mujoco.MjModel, geoms: np.ndarray) -> Routine:
    """MJX is shown a model in which these pairs are listed, and no others collide."""
    # It prepares only those meshes that it sees collide.
    shown, count = copy.copy(mj), len(geoms)
    shown.geom_contype[:] = shown.geom_conaffinity[:] = shown.geom_margin[:] = 0
    shown.geom_contype[geoms[:, 0]] = shown.geom_conaffinity[geoms[:, 1]] = 1
    shown.pair_geom1[:], shown.pair_geom2[:] = geoms[0]
    shown.pair_margin[:], shown.sensor_type[:] = 0, mujoco.mjtSensor.mjSENS_CLOCK
    shown.numeric_data[:] = -1  # no cap on contacts, as in C MuJoCo
    blank = {"margin": (), "friction": (5,), "solref": (2,), "solreffriction": (2,), "solimp": (5,)}
    model = mjx.put_model(shown, impl="jax").replace(
        npair=count,
        pair_geom1=geoms[:, 0],
        pair_geom2=geoms[:, 1],
        pair_dim=np.ones(count, int),
        geom_contype=0 * mj.geom_contype,
        geom_conaffinity=0 * mj.geom_conaffinity,
        **{f"pair_{name}": jnp.zeros((count, *shape)) for name, shape in blank.items()},
    )

    def collide(m: mjx.Model, d: mjx.Data) -> Touch:
        d = d.replace(_impl=d._impl.replace(ncon=1))  # with none, MJX would not look
        contact = mjx.collision(model.replace(geom_size=m.geom_size), d)._impl.contact
        found = Touch(contact.dist, contact.pos, contact.frame[:, 0], contact.frame[:, 1])
        return jax.tree.map(lambda x: x.reshape(count, -1, *x.shape[1:]), found)

    shown.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_CONTACT
    shapes = jax.eval_shape(functools.partial(collide, model), mjx.make_data(shown, impl="jax"))
    return Routine(shapes.dist.shape[1], of_scene=collide)
