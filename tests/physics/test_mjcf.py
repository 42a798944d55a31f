import codecs
import runpy
import shutil
from pathlib import Path

import jax
import mujoco
import numpy as np
import pytest

from jaxrl import MujocoPhysics

EXAMPLE = Path(__file__).parents[2] / "examples" / "own_model"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A copy of the example, by a relative path with awkward characters."""
    monkeypatch.chdir(tmp_path)
    return Path(shutil.copytree(EXAMPLE, "my modèles 模型"))


def edit(file, old, new):
    """Returns the number of the line that is changed."""
    text = file.read_text("utf-8")
    file.write_text(text.replace(old, new, 1), "utf-8")
    return text[: text.index(old)].count("\n") + 1


def test_the_example_runs():
    env = runpy.run_path(str(EXAMPLE / "train.py"))["make_env"]()
    env = env.replace(physics=MujocoPhysics.from_xml_path(EXAMPLE / "crane.xml", "native"))
    state, first = env.reset(jax.random.key(0))
    assert first.observation["miss"] != 0
    for _ in range(10):
        state, timestep = env.step(state, -np.sign(first.observation["miss"])[None])
    assert abs(timestep.observation["miss"]) < abs(first.observation["miss"])
    assert timestep.reward == pytest.approx(np.exp(-4 * abs(timestep.observation["miss"])))


@pytest.mark.slow
def test_the_example_learns(capsys):
    runpy.run_path(str(EXAMPLE / "train.py"), run_name="__main__")
    assert float(capsys.readouterr().out.split()[-1]) > 75


def test_files_saved_on_windows_give_the_same_model(folder):
    for file in folder.glob("*.xml"):
        file.write_bytes(codecs.BOM_UTF8 + file.read_bytes().replace(b"\n", b"\r\n"))
    physics = MujocoPhysics.from_xml_path(folder / "crane.xml", "native")
    assert (physics.model.nmeshvert, physics.model.ncam) == (8, 1)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("crane.xml", "<motor", "<moter", "no MJCF element 'moter'. Did you mean 'motor'?"),
        ("crane.xml", "<motor", "<geom", "unrecognized element"),
        ("crane.xml", "gear=", "gaer=", "no motor attribute 'gaer'. Did you mean 'gear'?"),
        (
            "crane.xml",
            'joint="travel"',
            'joint="trvel"',
            "no joint 'trvel'. Did you mean 'travel'?",
        ),
        ("crane.xml", 'mesh="weight"', 'mesh="wieght"', "no mesh 'wieght'. Did you mean 'weight'?"),
        ("crane.xml", '"slide"', '"slid"', "invalid keyword: 'slid'"),
        ("yard.xml", '"gradient"', '"gradiant"', "invalid keyword: 'gradiant'"),
        ("crane.xml", 'gear="12"', "gear=12", "not well formed"),
        ("crane.xml", "yard.xml", "yrd.xml", "called 'yrd.xml'. Did you mean 'yard.xml'?"),
        ("crane.xml", "weight.obj", "wight.obj", "called 'wight.obj'. Did you mean 'weight.obj'?"),
        ("yard.xml", "xyaxes=", "xyaxis=", "no camera attribute 'xyaxis'. Did you mean 'xyaxes'?"),
        ("yard.xml", "xyaxes=", 'mode="targetbody" target="lod" xyaxes=', "Did you mean 'load'?"),
        ("yard.xml", 'name="beam"', 'name="beam" material="steel"', "no material 'steel'"),
        ("yard.xml", 'name="beam"', "name=beam", "not well formed"),
        ("yard.xml", 'builtin="gradient"', 'file="sky.png"', "called 'sky.png'"),
        ("yard.xml", 'builtin="gradient"', 'file="mesh/a.png"', "'mesh'. Did you mean 'meshes'?"),
    ],
)
def test_a_mistake_is_placed_and_named(folder, file, old, new, message):
    line = edit(folder / file, old, new)
    with pytest.raises(
        FileNotFoundError if "called" in message or "meshes" in message else ValueError
    ) as caught:
        MujocoPhysics.from_xml_path(folder / "crane.xml")
    assert str(caught.value).startswith(f"{folder / file}, line {line}: ")
    assert message in str(caught.value)


def test_a_wrong_path_or_encoding(folder):
    (folder / "wide.xml").write_text("<mujoco/>", "utf-16")
    with pytest.raises(ValueError, match=r"wide.xml is not UTF-8"):
        MujocoPhysics.from_xml_path(folder / "wide.xml")
    with pytest.raises(FileNotFoundError, match=r"'crain.xml'. Did you mean 'crane.xml'"):
        MujocoPhysics.from_xml_path(folder / "crain.xml")
    with pytest.raises(IsADirectoryError, match="is a folder"):
        MujocoPhysics.from_xml_path(folder)


def test_mistakes_in_a_string_and_its_assets():
    xml, yard = (EXAMPLE / "crane.xml").read_text(), (EXAMPLE / "yard.xml").read_bytes()
    with pytest.raises(FileNotFoundError, match=r"<string>, line 5: .* Did you mean 'yards.xml'"):
        MujocoPhysics.from_xml_string(xml, assets={"yards.xml": yard})
    with pytest.raises(ValueError, match=r"yard.xml, line 8: .* Did you mean 'light'"):
        MujocoPhysics.from_xml_string(xml, assets={"yard.xml": yard.replace(b"<light", b"<ligt")})


def test_a_warning_is_shown_and_leaves_no_log_file(folder, capfd, request):
    handler = mujoco.get_mju_user_warning()  # importing dm_control installs its own
    request.addfinalizer(lambda: mujoco.set_mju_user_warning(handler))
    mujoco.set_mju_user_warning(None)
    edit(folder / "yard.xml", "0.1 0.7 0.3 1", "0.1 0.7 0.3 nan")
    usual = mujoco.MjLogConfig.get().logto_file
    MujocoPhysics.from_xml_path(folder / "crane.xml", "native")
    assert "NaN" in capfd.readouterr().err
    assert list(Path().iterdir()) == [folder]
    assert mujoco.MjLogConfig.get().logto_file == usual
