"""Contacts between two shapes in random poses, against C MuJoCo's."""

import jax
import mujoco
import numpy as np
import pytest

from jaxrl.physics import contacts, features
from jaxrl.physics.layout import Layout, make_data
from jaxrl.physics.quiet import mjx

SIZES = {
    "plane": "1 1 1",
    "sphere": "0.07",
    "capsule": "0.05 0.01",
    "cylinder": "0.08 0.06",
    "ellipsoid": "0.03 0.08 0.12",
    "box": "0.1 0.1 0.1",
}


def two(first, second):
    bodies = (
        f'<body>{"<freejoint/>" * (x != "plane")}<geom type="{x}" size="{SIZES[x]}"/></body>'
        for x in (first, second)
    )
    # Several contacts between a capsule and a cylinder are a known difference.
    option = '<option><flag multiccd="disable"/></option>'
    return mujoco.MjModel.from_xml_string(
        f"<mujoco>{option}<worldbody>{''.join(bodies)}</worldbody></mujoco>"
    )


def deepest(contact):
    i = contact.dist.argmin()
    return (contact.dist < 0).sum(), contact.dist[i], contact.pos[i], contact.frame[i].ravel()


def assert_same_contacts(pair, tolerance, least, most=0):
    model, rng, rows = two(*pair.split("-")), np.random.default_rng(0), []
    data = mujoco.MjData(model)
    while len(rows) < 200:
        data.qpos = 0.08 * rng.normal(size=model.nq)
        mujoco.mj_normalizeQuat(model, data.qpos)
        mujoco.mj_forward(model, data)
        if data.ncon and least < data.contact.dist.min() < most:
            rows.append([np.copy(x) for x in (data.qpos, *deepest(data.contact))])
    poses, *expected = map(np.array, zip(*rows, strict=True))
    m, blank = mjx.put_model(model), make_data(model)
    layout = Layout.of(model, m, blank)

    def collide(qpos):
        d = mjx.kinematics(m, layout.resize(blank).replace(qpos=qpos))
        return deepest(contacts.collide(m, d, layout)._impl.contact)

    for ours, theirs in zip(jax.jit(jax.vmap(collide))(poses), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance)


@pytest.mark.parametrize(
    ("pair", "tolerance"),
    [
        ("capsule-capsule", 2e-6),
        ("capsule-ellipsoid", 1e-4),
        ("sphere-cylinder", 2e-6),
        pytest.param("capsule-cylinder", 2e-2, marks=pytest.mark.exhaustive),  # C iterates, to 1e-6
        pytest.param("plane-capsule", 2e-6, marks=pytest.mark.exhaustive),
        pytest.param("plane-ellipsoid", 2e-6, marks=pytest.mark.exhaustive),
        pytest.param("sphere-capsule", 2e-6, marks=pytest.mark.exhaustive),
        pytest.param("sphere-ellipsoid", 1e-4, marks=pytest.mark.exhaustive),
    ],
)
def test_count_depth_position_and_frame(pair, tolerance):
    assert_same_contacts(pair, tolerance, least=-0.02)


def test_a_sphere_whose_centre_is_inside_a_cylinder():
    with jax.enable_x64():
        assert_same_contacts("sphere-cylinder", 1e-9, least=-1, most=-0.07)


@pytest.mark.parametrize("pair", ["capsule-box", "capsule-ellipsoid", "sphere-ellipsoid"])
def test_pairs_that_differ_when_deep_are_unverified(pair):
    assert features.unverified(two(*pair.split("-"))) == [f"{pair} contacts"]
