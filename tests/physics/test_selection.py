import jax
import mujoco
import pytest

from jaxrl import MujocoPhysics
from jaxrl._core import devices
from jaxrl.fuse import interpret
from tests.physics.models import SKITTLE, arm


def test_auto_fuses_a_model_unless_it_is_very_large(caplog):
    assert MujocoPhysics.from_xml_string(arm()).engine == "fused"
    balls = '<body><freejoint/><geom size="0.1"/></body>' * 11
    with caplog.at_level("INFO", "jaxrl"):
        physics = MujocoPhysics.from_xml_string(f"<mujoco><worldbody>{balls}</worldbody></mujoco>")
    assert physics.engine == "native"
    assert "66 degrees of freedom" in caplog.text


def test_auto_takes_mjx_on_an_accelerator(monkeypatch):
    monkeypatch.setattr(devices, "platform", lambda: "gpu")
    assert MujocoPhysics.from_xml_string(arm()).engine == "mjx"


@pytest.mark.parametrize("engine", ["fused", "mjx"])
def test_what_mjx_would_ignore_is_refused(engine):
    with pytest.raises(NotImplementedError, match=f"{engine} engine .* noslip_iterations"):
        MujocoPhysics.from_xml_string(arm('noslip_iterations="3"'), engine=engine)


def test_auto_warns_once_and_moves_on_if_compiling_fails(monkeypatch):
    monkeypatch.delitem(interpret.RULES, "sin")
    xml = arm('gravity="0 0 -1.25"')
    with pytest.warns(UserWarning, match="primitive 'sin'") as caught:
        engines = [MujocoPhysics.from_xml_string(xml).engine for _ in range(2)]
    ours = [x for x in caught if x.category is UserWarning]  # on the newest NumPy, MJX has its own
    assert (engines, len(ours)) == (["native", "native"], 1)


def test_models_hash_by_content_and_are_copied():
    model = mujoco.MjModel.from_xml_string(arm())
    first = MujocoPhysics.from_model(model, "native")
    same = MujocoPhysics.from_xml_string(arm(), engine="native")
    model.body_mass[1] = 99
    heavier = MujocoPhysics.from_model(model, "native")
    assert jax.tree.structure(first) == jax.tree.structure(same) != jax.tree.structure(heavier)
    assert first.model.body_mass[1] != 99


def test_files_and_names_that_are_wrong(tmp_path):
    (tmp_path / "arm.xml").write_text(arm())
    (tmp_path / "bad.xml").write_text("<mujoco><bogus/></mujoco>")
    assert MujocoPhysics.from_xml_path(tmp_path / "arm.xml", "native").model.nq == 2
    with pytest.raises(FileNotFoundError, match=r"lost\.xml"):
        MujocoPhysics.from_xml_path(tmp_path / "lost.xml")
    with pytest.raises(ValueError, match=r"(?s)bad\.xml.*bogus"):
        MujocoPhysics.from_xml_path(tmp_path / "bad.xml")
    with pytest.raises(ValueError, match="Did you mean 'fused'"):
        MujocoPhysics.from_xml_string(arm(), engine="fuse")


MESH = """<asset><mesh name="m" builtin="sphere" params="0"/></asset>
<worldbody><geom name="rock" type="mesh" mesh="m" pos="3 0 0"/></worldbody>"""
BALL = '<worldbody><body pos="3 0 0"><freejoint/><geom size="0.1"/></body></worldbody>'
TIGHT = '<tendon><fixed range="0 1" margin="2"><joint joint="elbow" coef="1"/></fixed></tendon>'


@pytest.mark.parametrize(
    ("xml", "feature"),
    [
        (arm(joint='range="-10 10" margin="1"'), "margins that overlap"),
        (arm(extra=TIGHT), "margins that overlap"),
        (arm(joint='range="-1 1" solimplimit="0.9 0.2"'), "solimp that decreases"),
        (arm('tolerance="1e-3"'), "solver with a loose tolerance"),
        (SKITTLE.replace("<freejoint/>", "<joint/>"), "bodies that only spin"),
        (arm('iterations="2"', extra=BALL), "stops early on several trees"),
        (arm('solver="CG"'), "cg solver"),
        (arm('noslip_iterations="2"'), "option noslip_iterations"),
        (arm(extra='<option><flag override="enable"/></option>'), "override enabled"),
        (arm(extra='<sensor><rangefinder site="hand"/></sensor>'), "rangefinder sensor"),
        (arm(joint='stiffness="1 2"'), "jnt_stiffnesspoly"),
        (arm(extra=MESH), "geom 'rock'.*contype"),
    ],
    ids=lambda x: "" if "<" in x else x,
)
def test_auto_takes_native_for_an_unverified_feature_on_every_platform(xml, feature, monkeypatch):
    assert MujocoPhysics.from_xml_string(xml).engine == "native"
    monkeypatch.setattr(devices, "platform", lambda: "gpu")
    with pytest.warns(UserWarning, match=f"{feature}.* native engine instead"):
        assert MujocoPhysics.from_xml_string(xml).engine == "native"


def test_a_named_engine_warns_of_an_unverified_feature():
    with pytest.warns(UserWarning, match="may differ from C MuJoCo .*margins that overlap"):
        MujocoPhysics.from_xml_string(arm(joint='range="-10 10" margin="1"'), "mjx")


def test_any_failure_in_mjx_is_a_refusal():
    with pytest.raises(NotImplementedError, match="mjx engine cannot run"):
        MujocoPhysics.from_xml_string("<mujoco/>", "mjx")
