import json
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxrl
from jaxrl.checkpoints import saved_run
from jaxrl.cli import app
from jaxrl.training import overrides, settings
from tests.agents.probes import probe
from tests.toys import assert_trees_equal

VERSION_1 = Path(__file__).parents[1] / "data" / "training-v1"
SMALL = "train cheetah-run --split 2x3 --engine native --num-envs 2 --num-steps 50 --anneal no"
SMALL += " --hidden-sizes 4 --eval-every 1000 --eval-episodes 2"
MULTI = """
multiagent:
  policies:
    back: [null, null, null, {learning_rate: 3e-3}]
    front: [null, null, null, {}]
  policy_mapping_fn: {agent_0: back, agent_1: front}
  policies_to_train: [back]
  count_steps_by: agent_steps
"""


def run(command):
    return CliRunner().invoke(app, command.split())


def result(command):
    outcome = run(command + " --json")
    assert outcome.exit_code == 0, outcome.output
    return json.loads(outcome.stdout)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("split")
    (folder / "multi.yaml").write_text(MULTI)
    flags = f"--config {folder}/multi.yaml --num-minibatches 2 --steps 2000"
    summary = result(f"{SMALL} {flags} --out {folder}/run")
    assert (summary["agent"], summary["policies"]) == ("mappo", ["back", "front"])
    return folder / "run"


@pytest.mark.slow
def test_the_block_has_its_effect(out):
    table = pd.read_csv(out / "metrics.csv")
    assert list(table["steps"]) == list(range(200, 2200, 200))  # of two agents
    early, late = (jaxrl.load_policy(x).policies for x in sorted((out / "snapshots").iterdir()))
    assert_trees_equal(early["front"], late["front"])
    assert (early["back"].normalizer.count, late["back"].normalizer.count) == (500, 1000)


@pytest.mark.slow
def test_its_record_starts_the_same_run_which_resumes_to_the_same_bits(out, tmp_path):
    result(f"train --config {out}/config.yaml --steps 1000 --out {tmp_path}")
    result(f"train --resume --steps 2000 --out {tmp_path}")
    assert_trees_equal(*(saved_run.read(x / "checkpoint.npz").arrays for x in (out, tmp_path)))
    assert "cannot be resumed with 6x1" in run(f"train --resume --split 6x1 --out {out}").stderr


@pytest.mark.slow
def test_annealing_slows_a_policys_own_rate(out, tmp_path):
    result(f"train --config {out}/config.yaml --steps 400 --anneal yes --out {tmp_path}")
    steady, annealed = (pd.read_csv(x / "metrics.csv")["policy_loss"][:2] for x in (out, tmp_path))
    assert list(steady == annealed) == [True, False]


@pytest.mark.slow
def test_the_other_commands_take_its_policy(out, tmp_path):
    policy, short = out / "policy", "--episodes 3 --steps 20"
    summary = result(f"collect {policy} {short} --out {tmp_path}/log.parquet")
    logs = jaxrl.read_batch(tmp_path / "log.parquet")
    assert (summary["rows"], logs.env_steps()) == (120, 60)
    assert summary["return"] == pytest.approx(logs["front"]["rewards"].sum().item() / 3, rel=1e-5)

    (row,) = result(f"evaluate {policy} {short}")["policies"]
    assert (row["task"], row["horizon"]) == ("cheetah-run", 20)
    command = (
        f"ope {tmp_path}/log.parquet {policy} --estimator is --gamma 1 --out {tmp_path}/r.html"
    )
    (estimates,) = result(command)["policies"]
    assert estimates["estimates"]["is"]["v_target"] == pytest.approx(summary["return"], rel=1e-3)

    logs["front"].to_pandas().to_csv(tmp_path / "obs.csv")
    command = f"predict {policy} {tmp_path}/obs.csv --out {tmp_path}/actions.csv"
    assert "--policy-id" in run(command).stderr
    result(f"{command} --policy-id front")
    front = jaxrl.load_policy(policy).policies["front"]
    expected = jax.vmap(lambda x: front.distribution(x).mode())(logs["front"]["obs"])
    np.testing.assert_allclose(pd.read_csv(tmp_path / "actions.csv"), expected, atol=1e-6)


@pytest.mark.slow
def test_code_is_imported_only_on_the_word_of_a_config(tmp_path):
    (tmp_path / "a.yaml").write_text(
        """
        agent: sac
        observation: full
        multiagent:
          policies: [p0, p1]
          policy_mapping_fn: {type: tests.multi_agent.games.Numbered}
          observation_fn: {type: tests.multi_agent.games.with_identity}
          replay_mode: lockstep
        """
    )
    flags = "--num-updates 2 --buffer-size 200 --warmup-steps 100 --steps 200"
    command = f"{SMALL} {flags} --config {tmp_path}/a.yaml --out {tmp_path}/run --resume"
    assert result(command)["policies"] == ["p0", "p1"]
    assert "Pass its --config again" in run(f"train --resume --out {tmp_path}/run").stderr
    assert result(command + " --checkpoint-seconds 1")["steps"] == 200
    assert "needs its observation_fn" in run(f"evaluate {tmp_path}/run/policy").stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mappo", "independent_sac"])
def test_stored_runs_resume(tmp_path, name):
    shutil.copy(VERSION_1 / f"{name}.npz", tmp_path / "checkpoint.npz")
    assert result(f"train --resume --steps 300 --out {tmp_path}")["steps"] == 300
    assert jaxrl.load_policy(tmp_path / "policy").policies["agent_1"].normalizer.count == 300


@pytest.mark.parametrize(
    "text",
    [
        MULTI.replace("\n", "  # why\r\n").encode("utf-8-sig"),
        MULTI.replace("3e-3", "0.003").replace("null", "~").encode("utf-16"),
        MULTI.replace("front: [null, null, null, {}]", "front:" + "\n    -" * 4 + " {}").encode(),
    ],
)
def test_yaml_as_people_type_it(tmp_path, text):
    def resolve(content):
        (tmp_path / "a.yaml").write_bytes(content)
        flags = {"task": "cheetah-run", "split": "{a: [0, 2, 4], b: [1, 3, 5]}"}
        flags = {name: overrides.Override(text, name) for name, text in flags.items()}
        return settings.resolve(overrides.of_file(tmp_path / "a.yaml") | flags, probe())

    assert resolve(text) == resolve(MULTI.encode())
    assert resolve(text)["multiagent"]["policies"]["back"][3] == {"learning_rate": 0.003}


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("", MULTI, "line 2: multiagent is for a task that is split"),
        ("--agent mappo", "", "Add --split"),
        ("--split 3x2", "", "Its presets are: 2x3, 6x1"),
        ("--split [[0,1],[1,2]]", "", "The split overlaps"),
        ("--split [[0,1]", "", "split cannot be read"),
        ("--split 2x3", "policies: [a]", "belongs under `multiagent:`"),
        ("--split 2x3", MULTI.replace("front: [", "back: ["), "back is given twice"),
        ("--split 2x3", MULTI.replace("count_steps", "count_step"), "mean 'count_steps_by'"),
        ("--split 2x3", MULTI.replace("3e-3", "fast"), "back: learning_rate must be a number"),
        ("--split 2x3", MULTI.replace("learning_rate", "lr"), "back: There is no setting 'lr'"),
        ("--split 2x3", MULTI.replace(", agent_1: front", ""), "does not map agent 'agent_1'"),
        ("--split 2x3", "multiagent: {policy_mapping_fn: {type: a.B}}", "cannot be imported"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(
    tmp_path, monkeypatch, arguments, text, message
):
    monkeypatch.chdir(tmp_path)
    Path("a.yaml").write_text(text)
    outcome = run(f"train cheetah-run --engine native --out run --config a.yaml {arguments}")
    assert (outcome.exit_code, message in outcome.stderr) == (1, True), outcome.output
    assert os.listdir() == ["a.yaml"]
