import os
from pathlib import Path

import pytest
from typer.testing import CliRunner

from jaxrl.agents import PPO
from jaxrl.cli import app
from jaxrl.training import overrides, settings
from tests.agents.probes import probe

CLEAN = "task: cheetah-run\nlearning_rate: 0.0003\nhidden_sizes: [32, 16]\nanneal: false\n"
ENV = probe()


def given(**values):
    return {name: overrides.Override(value, name) for name, value in values.items()}


def resolve(task, **values):
    return settings.resolve(given(task=task, **values), ENV)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "  # why\r\n\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("0.0003", "3e-4").replace("_", "-").replace("false", "No").encode(),
        ("---\n" + CLEAN.replace(" [32, 16]", "\n- 32\n- 16")).encode(),
    ],
)
def test_yaml_as_people_type_it_equals_flags(tmp_path, text):
    (tmp_path / "a.yaml").write_bytes(text)
    chosen = settings.resolve(overrides.of_file(tmp_path / "a.yaml"), ENV)
    assert chosen == resolve(
        "cheetah-run", learning_rate="3e-4", hidden_sizes="32,16", anneal="false"
    )
    assert chosen == resolve("cheetah-run", learning_rate=3e-4, hidden_sizes=(32, 16), anneal=False)
    agent = settings.configure(PPO(), chosen)
    assert (agent.learning_rate, agent.hidden_sizes, chosen["anneal"]) == (3e-4, (32, 16), False)


def test_a_resumed_run_keeps_its_engine():
    changes = given(engine="auto", steps="9")
    saved = {"agent": "ppo", "engine": "native", "steps": 5}
    assert settings.resume(saved, changes) == saved | {"steps": 9}


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        (
            "",
            "seed: 1\ngama: 0.9",
            "a.yaml, line 2: There is no setting 'gama'. Did you mean 'gamma'?",
        ),
        ("--lerning-rate 1", "", "--learning-rate"),
        ("", "seed: 1\nseed: 2", "line 2: seed was already given, by a.yaml, line 1"),
        ("", "ppo:\n  gamma: 0.9", "not nested"),
        ("", "gamma=0.9", "must hold lines such as"),
        ("", "gamma: 0.9\n\tseed: 1", "not valid YAML"),
        ("", "gamma: 0,9", "gamma must be a number, not '0,9'"),
        ("--gamma 1.5", "gamma: 0.5", "--gamma: gamma must be between 0 and 1"),
        ("--steps 1.5", "", "steps must be a whole number"),
        ("--steps -5", "", "steps must be above 0"),
        ("--steps", "", "requires an argument"),
        ("--seed 1 --seed=2", "", "seed was already given"),
        ("--num_envs 0", "", "num_envs must be at least 1"),
        ("", "hidden_sizes:", "hidden_sizes needs a value"),
        ("--resum", "", "--resume"),
        (
            "--agent ppo --target-rate 1",
            "",
            "target_rate is a setting of sac, and the agent is ppo",
        ),
        ("--clip 1 --early-entropy 1", "", "clip is a setting of ppo, and the agent is svg"),
        ("--agent svg --split 2x3", "", "svg is for one agent"),
        ("--critic-sizes 8,0", "", "Each of critic_sizes must be at least 1"),
        ("--agent dqn", "", "There is no agent 'dqn'"),
        ("--num-minibatches 7", "", "num_minibatches (7) must divide"),
    ],
)
def test_a_mistake_is_named_before_anything_is_written(
    tmp_path, monkeypatch, arguments, text, message
):
    monkeypatch.chdir(tmp_path)
    Path("a.yaml").write_text(text)
    command = f"train cheetah-run --out run --config a.yaml {arguments}"
    result = CliRunner().invoke(app, command.split())
    assert (result.exit_code in (1, 2), message in result.stderr) == (True, True), result.output
    assert os.listdir() == ["a.yaml"]
