"""MuJoCo's touch and contact sensors."""

import functools

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import set_const, support, zones
from jaxrl.physics.data import Fields
from jaxrl.physics.layout import Layout
from jaxrl.physics.quiet import mjx

_OBJECT = mujoco.mjtObj
_TOUCH, _CONTACT = int(mujoco.mjtSensor.mjSENS_TOUCH), int(mujoco.mjtSensor.mjSENS_CONTACT)
_FIELDS = ("found", "force", "torque", "dist", "pos", "normal", "tangent", "linvel", "angvel")
_NONE, _MINDIST, _MAXFORCE, _NETFORCE = range(4)


def update(m: mjx.Model, d: mjx.Data, layout: Layout, *stages: int) -> mjx.Data:
    """The data, with new readings of those `hidden` sensors that belong to these stages."""
    mj, readings = layout.mj, d.sensordata
    if mj.opt.disableflags & mujoco.mjtDisableBit.mjDSBL_SENSOR:
        return d
    is_due = hidden(mj) & np.isin(mj.sensor_needstage, [int(stage) for stage in stages])
    for sensor in np.flatnonzero(is_due).tolist():
        if layout.geoms is None:
            raise NotImplementedError("a cap on contacts would hide some from the contact sensors")
        read = _touch if mj.sensor_type[sensor] == _TOUCH else _contact
        start, size = mj.sensor_adr[sensor], mj.sensor_dim[sensor]
        readings = readings.at[start : start + size].set(read(m, d, mj, layout.geoms, sensor))
    return d.replace(sensordata=readings)


def hidden(mj: mujoco.MjModel) -> np.ndarray:
    """[nsensor]: those that are read here, and not by MJX."""
    is_touch = (mj.sensor_type == _TOUCH) & (not support.caps_contacts(mj))
    return is_touch | (mj.sensor_type == _CONTACT)


def _touch(
    m: mjx.Model, d: mjx.Data, mj: mujoco.MjModel, geoms: np.ndarray, sensor: int
) -> jax.Array:
    """The normal forces of a body's contacts whose normals, out of the body, meet the site."""
    site, contact = mj.sensor_objid[sensor], d._impl.contact
    slots, sides = np.nonzero(mj.geom_bodyid[geoms] == mj.site_bodyid[site])
    if not len(slots):
        return jnp.zeros(())
    origins = (contact.pos[slots] - d.site_xpos[site]) @ d.site_xmat[site]
    headings = (1 - 2 * sides[:, None]) * contact.frame[slots, 0] @ d.site_xmat[site]
    meets = jax.vmap(functools.partial(zones.meets, mj.site_type[site], mj.site_size[site]))
    felt = jnp.where(meets(origins, headings), _wrenches(m, d, slots)[:, 0], 0)
    # The forces are masked already. Saying so lets a kernel skip the rays too.
    total = jnp.where(contact.dist[slots] - contact.includemargin[slots] < 0, felt, 0).sum()
    return jnp.minimum(total, mj.sensor_cutoff[sensor] or np.inf)


def _contact(
    m: mjx.Model, d: mjx.Data, mj: mujoco.MjModel, geoms: np.ndarray, sensor: int
) -> jax.Array:
    """Matches some contacts, reduces them to a few, and reports on each."""
    wanted, reduction, count = mj.sensor_intprm[sensor]
    slots, signs = _match(mj, geoms, sensor)
    if not len(slots):
        return jnp.zeros(mj.sensor_dim[sensor])
    contact = d._impl.contact
    found = contact.dist[slots] < contact.includemargin[slots]
    if mj.sensor_objtype[sensor] == int(_OBJECT.mjOBJ_SITE):
        site = mj.sensor_objid[sensor]
        contains = functools.partial(zones.contains, mj.site_type[site], mj.site_size[site])
        found &= jax.vmap(contains)((contact.pos[slots] - d.site_xpos[site]) @ d.site_xmat[site])

    fields = _describe(m, d, geoms, slots, signs)
    if reduction == _NETFORCE:
        fields = _net(fields, found)
    fields["found"] = jnp.full_like(fields["dist"], found.sum())
    table = jnp.hstack([fields[name] for i, name in enumerate(_FIELDS) if wanted >> i & 1])
    if reduction == _NETFORCE:
        return jnp.pad(table, ((0, count - 1), (0, 0))).ravel()

    keys = {
        _NONE: jnp.zeros(len(slots)),
        _MINDIST: contact.dist[slots],
        _MAXFORCE: -jnp.sum(fields["force"] ** 2, axis=1),
    }[reduction]
    is_earlier = np.tri(len(slots), k=-1, dtype=bool)
    is_ahead = jnp.where(is_earlier, keys <= keys[:, None], keys < keys[:, None]) & found
    chosen = found & (is_ahead.sum(axis=1) == np.arange(count)[:, None])
    return jnp.where(chosen[..., None], table, 0).sum(axis=1).ravel()


def _match(mj: mujoco.MjModel, geoms: np.ndarray, sensor: int) -> tuple[np.ndarray, np.ndarray]:
    """The slots that can match, in C MuJoCo's order, and -1 for each whose geoms are swapped."""

    def matches(kind: int, target: int) -> np.ndarray:
        bodies = mj.geom_bodyid[geoms]
        if kind == int(_OBJECT.mjOBJ_XBODY):
            return set_const.subtrees(mj)[target, bodies] > 0
        ids = {int(_OBJECT.mjOBJ_GEOM): geoms, int(_OBJECT.mjOBJ_BODY): bodies}
        return ids[kind] == target if kind in ids else np.ones(geoms.shape, bool)

    first = matches(mj.sensor_objtype[sensor], mj.sensor_objid[sensor])
    second = matches(mj.sensor_reftype[sensor], mj.sensor_refid[sensor])
    direct, swapped = first[:, 0] & second[:, 1], first[:, 1] & second[:, 0]

    listed = {frozenset(x): i for i, x in enumerate(zip(mj.pair_geom1, mj.pair_geom2, strict=True))}

    def place(slot: int) -> tuple[int, ...]:
        pair = sorted(geoms[slot])
        return *mj.geom_bodyid[pair], listed.get(frozenset(pair), mj.npair), *pair

    slots = np.array(sorted(np.flatnonzero(direct | swapped).tolist(), key=place), int)
    return slots, np.where(direct[slots], 1, -1)


def _describe(
    m: mjx.Model, d: mjx.Data, geoms: np.ndarray, slots: np.ndarray, signs: np.ndarray
) -> Fields:
    """Each field, (slots, size), in a frame whose normal points from the first to the second."""
    contact, bodies = d._impl.contact, m.geom_bodyid[geoms[slots]]
    pos, frame = contact.pos[slots], contact.frame[slots]
    spin = d.cvel[bodies, :3]
    lever = pos[:, None] - d.subtree_com[m.body_rootid[bodies]]
    speed = d.cvel[bodies, 3:] + jnp.cross(spin, lever)
    wrench = _wrenches(m, d, slots)
    # A swap reverses the normal, the first tangent and every vector, so only the last part shows.
    turn = np.column_stack([np.ones((len(slots), 2)), signs])
    return {
        "force": turn * wrench[:, :3],
        "torque": turn * wrench[:, 3:],
        "dist": contact.dist[slots, None],
        "pos": pos,
        "normal": signs[:, None] * frame[:, 0],
        "tangent": signs[:, None] * frame[:, 1],
        "linvel": turn * jnp.matvec(frame, speed[:, 1] - speed[:, 0]),
        "angvel": turn * jnp.matvec(frame, spin[:, 1] - spin[:, 0]),
    }


def _wrenches(m: mjx.Model, d: mjx.Data, slots: np.ndarray) -> jax.Array:
    """`mj_contactForce`, (slots, 6)."""
    contact, wrenches = d._impl.contact, jnp.zeros((len(slots), 6))
    for dim in np.unique(contact.dim[slots]):
        (chosen,) = np.nonzero(contact.dim[slots] == dim)
        is_pyramid = dim > 1 and m.opt.cone == mjx.ConeType.PYRAMIDAL
        rows = np.arange(2 * (dim - 1) if is_pyramid else dim)
        forces = d._impl.efc_force[contact.efc_address[slots[chosen], None] + rows]
        if is_pyramid:
            friction = (forces[:, ::2] - forces[:, 1::2]) * contact.friction[
                slots[chosen], : dim - 1
            ]
            forces = jnp.column_stack([forces.sum(axis=1), friction])
        wrenches = wrenches.at[chosen, :dim].set(forces)
    return wrenches


def _net(fields: Fields, found: jax.Array) -> Fields:
    """One contact, in the world's frame and at the centroid of the forces, with their effect."""
    normal, tangent, pos = fields["normal"], fields["tangent"], fields["pos"]
    frame = jnp.stack([normal, tangent, jnp.cross(normal, tangent)], axis=1)
    force, torque = (
        jnp.where(found[:, None], jnp.vecmat(fields[name], frame), 0)
        for name in ("force", "torque")
    )
    weights = set_const.norm(force)
    centroid = weights @ pos / jnp.maximum(weights.sum(), mujoco.mjMINVAL)
    net = {
        "force": force.sum(axis=0),
        "torque": (torque + jnp.cross(pos - centroid, force)).sum(axis=0),
        "dist": jnp.zeros(1),
        "pos": centroid,
        "normal": jnp.eye(3)[0],
        "tangent": jnp.eye(3)[1],
    }
    return {name: jnp.where(found.any(), x, 0)[None] for name, x in net.items()}
