"""The training examples, at small sizes. The others are tested beside what they show."""

import re
import runpy
import sys
from pathlib import Path

import pytest
from PIL import Image

pytestmark = pytest.mark.slow


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def numbers(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(Path(__file__).parents[1] / "examples" / name), run_name="__main__")
        return [float(x) for x in re.findall(r"(?<= )\d+\.?\d*(?=\s)", capsys.readouterr().out)]

    monkeypatch.chdir(tmp_path)
    return numbers


@pytest.mark.usefixtures("optimised")
def test_sweep(run):
    slow, usual, _ = run("sweep.py", "--iterations=5", "--seeds=2")
    assert usual > slow
    assert Image.open("sweep.png").format == "PNG"


def test_training_loop(run):
    _, first, last = run("training_loop.py", "--iterations=100")
    assert last > first + 20


def test_many_policies(run):
    count, worst, best, again = run("many_policies.py", "--steps=200")
    assert (count, best > 2 * worst) == (100, True)
    assert again == pytest.approx(best, rel=0.2)


@pytest.mark.usefixtures("optimised")
def test_own_learner(run):
    assert run("own_learner.py", "--steps=20000")[-3] == run("own_learner.py", "--steps=20000")[-3]
    assert run("own_learner.py", "--steps=60000")[-1] > 800


@pytest.mark.usefixtures("optimised", "gl")
def test_quadruped(run):
    *_, stayed_up, speed, turning = run("quadruped.py", "--iterations=160", "--episodes=10")
    assert stayed_up >= 60
    assert speed < 0.3  # standing still would miss by 0.6
    assert turning < 0.45
    assert Image.open("runs/quadruped/quadruped.gif").n_frames > 10
