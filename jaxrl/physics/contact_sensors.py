"""MuJoCo's touch and contact sensors."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl._core.types import PyTree
from jaxrl.fuse import Rows, sweep
from jaxrl.physics import contacts, tree, zones
from jaxrl.physics.collision.geometry import FAR, Geom, Touch, direction
from jaxrl.physics.contacts import Contacts
from jaxrl.physics.data import Fields
from jaxrl.physics.layout import Layout
from jaxrl.physics.quiet import mjx

_OBJECT = mujoco.mjtObj
_TOUCH, _CONTACT = int(mujoco.mjtSensor.mjSENS_TOUCH), int(mujoco.mjtSensor.mjSENS_CONTACT)
_FIELDS = ("found", "force", "torque", "dist", "pos", "normal", "tangent", "linvel", "angvel")
_NONE, _MINDIST, _MAXFORCE, _NETFORCE = range(4)


class Scene(NamedTuple):
    """What these sensors read."""

    d: mjx.Data
    contacts: Contacts
    forces: jax.Array  # (slots, 6), in each contact's frame


def update(scene: Scene, layout: Layout, *stages: int) -> mjx.Data:
    """The data, with new readings of those `hidden` sensors that belong to these stages."""
    mj, readings = layout.mj, scene.d.sensordata
    if mj.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_SENSOR:
        return scene.d
    is_due = np.isin(mj.sensor_needstage, [int(stage) for stage in stages])
    for sensor in np.flatnonzero(is_due & (mj.sensor_type == _CONTACT)).tolist():
        start, size = mj.sensor_adr[sensor], mj.sensor_dim[sensor]
        readings = readings.at[start : start + size].set(_contact(scene, layout, sensor))

    touches = np.flatnonzero(is_due & (mj.sensor_type == _TOUCH))
    shapes = mj.site_type[mj.sensor_objid[touches]]
    for sensors in (touches[shapes == shape] for shape in np.unique(shapes)):
        readings = readings.at[mj.sensor_adr[sensors]].set(_touch(scene, layout, sensors))
    return scene.d.replace(sensordata=readings)


def hidden(mj: mujoco.MjModel) -> np.ndarray:
    """[nsensor]: those that are read here, and not by MJX."""
    return np.isin(mj.sensor_type, [_TOUCH, _CONTACT])


def _touch(scene: Scene, layout: Layout, sensors: np.ndarray) -> jax.Array:
    """For sites of one shape, the normal forces on their bodies whose normals meet them."""
    mj, totals = layout.mj, jnp.zeros(len(sensors))
    sites = mj.sensor_objid[sensors]
    which, slots, sides = np.nonzero(mj.site_bodyid[sites][:, None, None] == layout.bodies)

    def feel(touch: Touch, force: jax.Array, site: Geom, outward: jax.Array) -> PyTree:
        ray = site.to_local(touch.pos), outward * touch.normal @ site.axes
        return [jnp.where(zones.meets(mj.site_type[sites[0]], site.size, *ray), force[0], 0)]

    if len(slots):
        reads = [
            Rows(scene.contacts.touch, slots),
            Rows(scene.forces, slots),
            Rows(Geom(scene.d.site_xpos, scene.d.site_xmat, mj.site_size), sites[which]),
            Rows(np.array([1.0, -1.0]), sides),
        ]
        mask = Rows(scene.contacts.exists, slots)
        (totals,) = sweep(feel, mask, reads, [Rows(totals, which)], unroll=layout.unroll)
    cutoffs = mj.sensor_cutoff[sensors]
    return jnp.minimum(totals, np.where(cutoffs > 0, cutoffs, np.inf))


def _contact(scene: Scene, layout: Layout, sensor: int) -> jax.Array:
    """Matches some contacts, reduces them to a few, and reports on each."""
    mj, d = layout.mj, scene.d
    wanted, reduction, count = mj.sensor_intprm[sensor]
    slots, signs = _match(layout, sensor)
    if not len(slots):
        return jnp.zeros(mj.sensor_dim[sensor])

    each, bodies = np.arange(len(slots)), layout.bodies[slots]
    reads = [
        Rows(scene.contacts.touch, slots),
        Rows(scene.forces, slots),
        Rows(signs, each),
        Rows(d.cvel, bodies),
        Rows(d.subtree_com, mj.body_rootid[bodies]),
    ]

    def survey(*rows: PyTree) -> PyTree:
        fields, is_found = _describe(*rows), jnp.array(True)
        if mj.sensor_objtype[sensor] == int(_OBJECT.mjOBJ_SITE):
            site = mj.sensor_objid[sensor]
            point = (fields["pos"] - d.site_xpos[site]) @ d.site_xmat[site]
            is_found = zones.contains(mj.site_type[site], mj.site_size[site], point)
        keys = {_MINDIST: fields["dist"][0], _MAXFORCE: -fields["force"] @ fields["force"]}
        sums = jax.tree.map(lambda x: jnp.where(is_found, x, 0), _summands(fields))
        return (is_found, keys.get(reduction, jnp.zeros(()))), sums

    run = functools.partial(sweep, unroll=layout.unroll)
    mask = Rows(scene.contacts.exists, slots)
    (is_found, keys), sums = run(survey, mask, reads, [Rows(None, each), Rows(None)])

    def report(fields: Fields) -> jax.Array:
        fields = fields | {"found": sums["found"]}
        return jnp.hstack([fields[name] for i, name in enumerate(_FIELDS) if wanted >> i & 1])

    if reduction == _NETFORCE:
        net = jnp.where(sums["found"] > 0, report(_net(sums)), 0)
        return jnp.pad(net, (0, (count - 1) * len(net)))

    places = _places(is_found, keys, count)

    def place(is_at: jax.Array, *rows: PyTree) -> PyTree:
        return [jnp.where(is_at[:, None], report(_describe(*rows))[None], 0)]

    mask = Rows(places.any(axis=1), each)
    return run(place, mask, [Rows(places, each), *reads], [Rows(None)])[0].ravel()


def _match(layout: Layout, sensor: int) -> tuple[np.ndarray, np.ndarray]:
    """The slots that can match, and -1 for each whose geoms are swapped."""
    mj, geoms = layout.mj, layout.geoms[layout.pair_of]

    def matches(kind: int, target: int) -> np.ndarray:
        if kind == int(_OBJECT.mjOBJ_XBODY):
            return tree.subtrees(mj)[target, layout.bodies]
        ids = {int(_OBJECT.mjOBJ_GEOM): geoms, int(_OBJECT.mjOBJ_BODY): layout.bodies}
        return ids[kind] == target if kind in ids else np.ones(geoms.shape, bool)

    first = matches(mj.sensor_objtype[sensor], mj.sensor_objid[sensor])
    second = matches(mj.sensor_reftype[sensor], mj.sensor_refid[sensor])
    direct, swapped = first[:, 0] & second[:, 1], first[:, 1] & second[:, 0]
    slots = np.flatnonzero(direct | swapped)
    return slots, np.where(direct[slots], 1.0, -1.0)


def _places(is_found: jax.Array, keys: jax.Array, count: int) -> jax.Array:
    """(slots, count): which contact comes in each place, by key and then by slot."""
    columns = []
    for _ in range(count):
        first = jnp.argmin(jnp.where(is_found, keys, FAR))
        columns.append(is_found & (np.arange(len(keys)) == first))
        is_found &= ~columns[-1]
    return jnp.stack(columns, axis=1)


def _describe(
    touch: Touch, wrench: jax.Array, sign: jax.Array, velocities: jax.Array, centres: jax.Array
) -> Fields:
    """One contact's fields, in a frame whose normal points from the first to the second."""
    frame, spins = contacts.frame(touch), velocities[:, :3]
    speeds = velocities[:, 3:] + jnp.cross(spins, touch.pos[None] - centres)
    # A swap reverses the normal, the first tangent and every vector, so only the last part shows.
    turn = jnp.ones(3).at[2].set(sign)
    return {
        "force": turn * wrench[:3],
        "torque": turn * wrench[3:],
        "dist": touch.dist[None],
        "pos": touch.pos,
        "normal": sign * touch.normal,
        "tangent": sign * touch.tangent,
        "linvel": turn * (frame @ (speeds[1] - speeds[0])),
        "angvel": turn * (frame @ (spins[1] - spins[0])),
    }


def _summands(fields: Fields) -> Fields:
    """A contact's share of the count, and of what `_net` needs."""
    normal, tangent, pos = fields["normal"], fields["tangent"], fields["pos"]
    frame = jnp.stack([normal, tangent, jnp.cross(normal, tangent)])
    force, torque = fields["force"] @ frame, fields["torque"] @ frame
    _, weight = direction(force, force)
    moments = {"torque": torque + jnp.cross(pos, force), "pos": weight * pos}
    return {"found": jnp.ones(1), "force": force, "weight": weight, **moments}


def _net(sums: Fields) -> Fields:
    """One contact, in the world's frame and at the centroid of the forces, with their effect."""
    centroid = sums["pos"] / jnp.maximum(sums["weight"], mujoco.mjMINVAL)
    return {
        "force": sums["force"],
        "torque": sums["torque"] - jnp.cross(centroid, sums["force"]),
        "dist": jnp.zeros(1),
        "pos": centroid,
        "normal": jnp.eye(3)[0],
        "tangent": jnp.eye(3)[1],
    }
