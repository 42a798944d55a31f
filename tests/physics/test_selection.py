import jax
import mujoco
import pytest

from jaxrl import MujocoPhysics
from jaxrl._core import devices
from jaxrl.fuse import interpret
from tests.physics.models import SKITTLE, arm


def test_auto_fuses_only_small_models_with_round_shapes():
    assert MujocoPhysics.from_xml_string(arm()).engine == "fused"
    box = SKITTLE.replace('type="capsule" size="0.05 0.2"', 'type="box" size="0.1 0.1 0.1"')
    assert MujocoPhysics.from_xml_string(box).engine == "native"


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


BOXED = arm().replace(
    'type="capsule" fromto="0 0 0 0.3 0 0"', 'type="box" fromto="0 0 0 0.3 0 0"', 1
)
TIGHT = '<tendon><fixed range="0 1" margin="2"><joint joint="elbow" coef="1"/></fixed></tendon>'


@pytest.mark.parametrize(
    ("xml", "feature"),
    [
        (arm(joint='range="-10 10" margin="1"'), "margins that overlap"),
        (arm(extra=TIGHT), "margins that overlap"),
        (arm(joint='range="-1 1" solimplimit="0.9 0.2"'), "solimp that decreases"),
        (arm('iterations="2"'), "solver that stops early"),
        (SKITTLE.replace("<freejoint/>", "<joint/>"), "bodies that only spin"),
        (arm('solver="CG"'), "cg solver"),
        (arm('noslip_iterations="2"'), "option noslip_iterations"),
        (arm(extra='<option><flag override="enable"/></option>'), "override enabled"),
        (arm(extra='<sensor><rangefinder site="hand"/></sensor>'), "rangefinder sensor"),
        (arm(joint='stiffness="1 2"'), "jnt_stiffnesspoly"),
        (
            BOXED.replace("</mujoco>", '<option><flag filterparent="disable"/></option></mujoco>'),
            "box",
        ),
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
