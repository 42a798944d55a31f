"""Which engines run which tasks, and whether the catalogue and the manual say so."""

from pathlib import Path

import pytest

from jaxrl import MujocoPhysics, suite
from jaxrl._core import devices
from jaxrl.suite import catalogue, domains
from tests.suite.cases import CLASSICS, ON_NATIVE, every_task, load

MANUAL = Path(__file__).parents[2] / "docs" / "suite.md"


def manual_row(domain, task):
    lines = (x for x in MANUAL.read_text("utf-8").splitlines() if x.startswith(f"| {domain} |"))
    rows = [[cell.strip(" `") for cell in line.split("|")[2:-1]] for line in lines]
    (row,) = (row for row in rows if task in row[0].split(", "))
    return row[1:]


@every_task(quick=[*CLASSICS[:4], ("dog", "walk")], slow=[("finger", "turn_hard"), CLASSICS[4]])
@pytest.mark.filterwarnings("error::UserWarning")
def test_what_auto_takes_and_what_refuses(domain, task):
    listed = catalogue.describe(domain, task)
    expected = "native" if (domain, task) in ON_NATIVE else "fused"
    assert load(domain, task).physics.engine == listed["auto"] == expected
    for engine, reason in listed["refusals"].items():
        with pytest.raises(NotImplementedError, match=f"{engine} engine .*{reason}"):
            suite.load(domain, task, engine)
    runs = ["no" if engine in listed["refusals"] else "yes" for engine in ("fused", "mjx")]
    assert manual_row(domain, task) == [expected, *runs]


def test_on_an_accelerator_a_refused_task_runs_on_native_with_one_warning(monkeypatch):
    monkeypatch.setattr(devices, "platform", lambda: "gpu")
    with pytest.warns(UserWarning, match="terrain.* native engine instead") as caught:
        engines = [suite.load("quadruped", "escape").physics.engine for _ in range(2)]
    assert (engines, len(caught)) == (["native", "native"], 1)
    assert caught[0].filename == __file__
    assert catalogue.describe("quadruped", "escape")["auto"] == "native"
    assert catalogue.describe("quadruped", "walk")["auto"] == "mjx"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("domain", "task", "lack"), [("dog", "walk", "noslip"), ("quadruped", "escape", "hfield-")]
)
def test_the_engine_itself_lacks_what_the_suite_says(domain, task, lack):
    with pytest.raises(NotImplementedError, match=lack):
        MujocoPhysics.from_model(domains.find(domain, task).build_model(), "mjx")
