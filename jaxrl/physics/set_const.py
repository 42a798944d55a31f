"""`mj_setConst` as a JAX function, from MJX's stages."""

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from jaxrl.physics import linalg, quaternions, tree
from jaxrl.physics.data import Fields
from jaxrl.physics.kinematics import kinematics
from jaxrl.physics.quiet import mjx

_ONLY_SLIDES = 2  # a value of `body_simple`


def derive(m: mjx.Model, d: mjx.Data) -> Fields:
    """The model's constants, given data in the pose `qpos0`."""
    for stage in (kinematics, mjx.com_pos, mjx.tendon, mjx.transmission, mjx.crb):
        d = stage(m, d)
    inverse = linalg.solve(mjx.full_m(m, mjx.tendon_armature(m, d)), jnp.eye(m.nv))

    def mobility(jacobian: jax.Array) -> jax.Array:
        """The diagonal of J inv(M) J'."""
        return jnp.sum(jacobian @ inverse * jacobian, axis=-1)

    linear, angular = jax.vmap(lambda *at: mjx.jac(m, d, *at))(d.xipos, jnp.arange(m.nbody))
    bodies = mobility(jnp.stack([linear.mT, angular.mT], axis=1)).mean(axis=-1)
    dofs = _averages(m) @ inverse[np.diag_indices(m.nv)]
    # MuJoCo takes a lone body that only slides for a free point, whatever its joints' armature.
    slides = m.body_simple == _ONLY_SLIDES
    point = 1 / jnp.maximum(m.body_mass, mujoco.mjMINVAL)
    return {
        "actuator_acc0": norm(d._impl.actuator_moment @ inverse),
        "body_invweight0": bodies.at[:, 0].set(jnp.where(slides, point, bodies[:, 0])),
        "body_subtreemass": tree.subtree_sums(m, m.body_mass),
        "dof_invweight0": jnp.where(slides[m.dof_bodyid], point[m.dof_bodyid], dofs),
        "dof_M0": mjx.full_m(m, d)[np.diag_indices(m.nv)],
        "eq_data": _closed_loops(m, d),
        "geom_aabb": _bounding_boxes(m),
        "geom_rbound": bounding_radii(m),
        "tendon_invweight0": mobility(d._impl.ten_J),
        "tendon_length0": d.ten_length,
    }


def bounding_radii(m: mjx.Model) -> jax.Array:
    """`geom_rbound`, from the sizes of primitive shapes."""
    radius, half = m.geom_size[:, 0], m.geom_size[:, 1]
    by_shape = {
        mjx.GeomType.SPHERE: radius,
        mjx.GeomType.CAPSULE: radius + half,
        mjx.GeomType.ELLIPSOID: m.geom_size.max(axis=1, initial=0),
        mjx.GeomType.CYLINDER: norm(m.geom_size[:, :2]),
        mjx.GeomType.BOX: norm(m.geom_size),
    }
    return jnp.select([m.geom_type == x for x in by_shape], list(by_shape.values()), m.geom_rbound)


def _bounding_boxes(m: mjx.Model) -> jax.Array:
    """`geom_aabb`, likewise."""
    radius, half, _ = m.geom_size.T
    by_shape = {
        mjx.GeomType.SPHERE: jnp.column_stack([radius, radius, radius]),
        mjx.GeomType.CAPSULE: jnp.column_stack([radius, radius, radius + half]),
        mjx.GeomType.ELLIPSOID: m.geom_size,
        mjx.GeomType.CYLINDER: jnp.column_stack([radius, radius, half]),
        mjx.GeomType.BOX: m.geom_size,
    }
    old = jnp.reshape(m.geom_aabb, (-1, 6))
    sizes = jnp.select(
        [m.geom_type[:, None] == x for x in by_shape], list(by_shape.values()), old[:, 3:]
    )
    return old.at[:, 3:].set(sizes)


def _averages(m: mjx.Model) -> np.ndarray:
    """(nv, nv): averages over each triple of axes in a free or ball joint."""
    first = m.jnt_dofadr[m.dof_jntid]
    group = first + (np.arange(m.nv) - first) // 3
    together = group[:, None] == group
    return together / together.sum(axis=1)


def _closed_loops(m: mjx.Model, d: mjx.Data) -> jax.Array:
    """`eq_data`, with which the connections and welds between bodies hold in this pose."""
    data = m.eq_data

    def anchor(point: jax.Array, source: int, target: int) -> jax.Array:
        return (d.xpos[source] + d.xmat[source] @ point - d.xpos[target]) @ d.xmat[target]

    for i in np.flatnonzero(m.eq_objtype == mjx.ObjType.BODY):
        first, second, row = m.eq_obj1id[i], m.eq_obj2id[i], m.eq_data[i]
        if m.eq_type[i] == mjx.EqType.CONNECT:
            data = data.at[i, 3:6].set(anchor(row[:3], first, second))
        elif m.eq_type[i] == mjx.EqType.WELD:
            turn = quaternions.multiply(quaternions.inverse(d.xquat[first]), d.xquat[second])
            pose = jnp.concatenate([anchor(row[:3], second, first), turn])
            # The last number is zero if the model gives the relative pose itself.
            data = data.at[i, 3:10].set(jnp.where(row[11] != 0, pose, row[3:10]))
    return data


def norm(rows: jax.Array) -> jax.Array:
    """With a derivative of zero, not NaN, for a row of zeros."""
    square = jnp.sum(rows * rows, axis=-1)
    return jnp.where(square > 0, jnp.sqrt(jnp.where(square > 0, square, 1)), 0)
