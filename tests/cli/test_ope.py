"""`jaxrl ope`, where the reward is the action, so that a policy's value follows from its mean."""

import json
import os
import re
from html.parser import HTMLParser
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from dm_env import specs
from scipy import stats
from typer.testing import CliRunner

import jaxrl
from jaxrl._core import trees
from jaxrl.cli import app
from tests.ope.conftest import compile_quickly  # noqa: F401

EPISODES, SPAN = 1000, 1 + 0.99 + 0.99**2
NAME = "<img src=x onerror=alert(1)>[red]&amp;"
MEANS = {"low": -0.2, NAME: 0.3, "far": 2.5}


def policy(mean, observation_size=1):
    observation, action = (specs.Array((size,), np.float32) for size in (observation_size, 1))
    blank = jaxrl.MLPPolicy.create({"x": observation}, action, jax.random.key(0), ())
    return blank.replace(
        params=jax.tree.map(lambda x: jnp.full_like(x, mean * (x.ndim == 1)), blank.params)
    )


def table():
    obs, actions = np.random.default_rng(0).normal(size=(2, 3 * EPISODES))
    ids, t = np.divmod(np.arange(3 * EPISODES), 3)
    columns = {"eps_id": ids, "t": t, "obs_0": obs, "actions_0": actions, "rewards": actions}
    return pd.DataFrame(columns | {"action_logp": stats.norm.logpdf(actions)})


def truth(**changes):
    rows = [
        {"fingerprint": trees.fingerprint(policy(mean)), "value": mean * SPAN, "horizon": 3}
        for mean in MEANS.values()
    ]
    return json.dumps({"gamma": 0.99, "deterministic": False, "policies": rows} | changes)


@pytest.fixture(autouse=True)
def _in_a_folder_with_logs_and_policies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table().to_csv("logs.csv", index=False)
    for name, mean in MEANS.items():
        jaxrl.save_policy(name, policy(mean))


def ope(*arguments, estimator="wis"):
    return CliRunner().invoke(
        app, ["ope", "logs.csv", *arguments, "--estimator", estimator, "--overwrite"]
    )


def summarize(*arguments, **options):
    result = ope(*arguments, "--json", **options)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def test_it_ranks_and_distrusts_the_policy_far_from_the_logs():
    Path("truth.json").write_text(truth(), "utf-16")  # as PowerShell redirects
    summary = summarize(*MEANS, "--truth", "truth.json")
    assert [row["policy"] for row in summary["policies"]] == ["far", NAME, "low"]
    far, *near = (row["estimates"]["wis"] for row in summary["policies"])
    assert far["verdict"] == "do not trust"
    assert "effective sample size" in far["warnings"][0]
    for estimate, name in zip(near, (NAME, "low"), strict=True):
        assert estimate["verdict"] == "usable"
        assert estimate["v_target_low"] < MEANS[name] * SPAN < estimate["v_target_high"]
    assert summary["winner"] is None
    assert summary["scores"]["wis"]["spearman"] == pytest.approx(1)


def test_names_stay_text_in_the_terminal_and_the_report(monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert NAME in ope("low", NAME).stdout
    tags, texts, parser = [], [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(dict(attributes))
    parser.handle_data = texts.append
    parser.feed(Path("ope-report.html").read_text("utf-8"))
    assert NAME in texts
    sources = [tag[x][:22] for tag in tags for x in tag.keys() & {"src", "href"}]
    assert sources == ["data:image/png;base64,"] * 4


def test_wrong_probabilities_are_noticed():
    table().eval("action_logp = action_logp - 0.2").to_csv("logs.csv", index=False)
    (warning,) = summarize("low")["policies"][0]["estimates"]["wis"]["warnings"]
    mean = re.search("average (.*), and should average 1", warning)[1]
    assert float(mean) == pytest.approx(np.exp(0.2), abs=0.02)


@pytest.mark.parametrize(("mean", "verdict"), [(0.5, "usable"), (0.75, "do not trust")])
def test_uniform_logs_serve_a_policy_that_stays_within_them(mean, verdict):
    jaxrl.save_policy("narrow", policy(mean).replace(log_scale=jnp.log(jnp.array([0.15]))))
    actions = np.random.default_rng(0).uniform(size=10 * EPISODES)
    ids, t = np.divmod(np.arange(len(actions)), 2)
    columns = {"eps_id": ids, "t": t, "obs_0": 100 * t, "actions_0": actions, "rewards": actions}
    frame = pd.DataFrame(columns | {"action_prob": 1.0})
    frame.to_csv("logs.csv", index=False)
    jaxrl.save_policy("middle", policy(0.5).replace(log_scale=jnp.log(jnp.array([0.14]))))
    rows = {x["policy"]: x["estimates"]["wis"] for x in summarize("middle", "narrow")["policies"]}
    assert rows["narrow"]["verdict"] == verdict
    assert rows["middle"]["v_target"] == pytest.approx(0.5 * 1.99, abs=0.02)


def test_logs_of_a_deterministic_policy_have_no_weights():
    table().assign(action_logp=0.0).to_csv("logs.csv", index=False)
    own = summarize("low")["policies"][0]["estimates"]["wis"]
    assert "a probability of exactly 1" in own["warnings"][0]
    assert own["v_target_low"] < -2 * SPAN < 2 * SPAN < own["v_target_high"]


def test_a_column_uniform_and_a_function_are_candidates_on_one_step_logs_with_text():
    rng, words = np.random.default_rng(0), np.array(["cold", "hot"])
    hot, action = rng.integers(0, 2, 3000), 1 * (rng.random(3000) < 0.3)
    columns = {"obs_0": words[hot], "actions": action, "rewards": 1 * (action == hot)}
    columns |= {"action_prob": np.where(action, 0.3, 0.7), "new": np.where(action == hot, 0.9, 0.1)}
    pd.DataFrame(columns).to_csv("logs.csv", index=False)
    Path("rule.py").write_text("def wrong(obs):\n    return (1 - obs).astype(int)\n")
    summary = summarize("uniform", "rule.py:wrong", "--target-column", "new")
    values = {x["policy"]: x["estimates"]["wis"]["v_target"] for x in summary["policies"]}
    assert values == pytest.approx({"new": 0.9, "uniform": 0.5, "rule.py:wrong": 0}, abs=0.03)
    assert (summary["winner"], summary["beat_logs"]) == ("new", ["new"])
    assert ope("uniform", "--target-column", "new").stdout.startswith("new is the best")
    assert "no column 'newer'" in ope("--target-column", "newer").stderr


def test_other_names_for_columns():
    expected = summarize("low")["policies"]
    table().rename(columns={"rewards": "score"}).to_csv("logs.csv", index=False)
    assert summarize("low", "--column", "rewards=score")["policies"] == expected


def test_words_need_their_order_before_a_policy_can_read_them():
    table().assign(obs_0=["dry", "wet", "wet"] * EPISODES).to_csv("logs.csv", index=False)
    assert "--labels obs_0=dry,wet" in ope("low").stderr
    estimates = summarize("low", "--labels", "obs_0=wet,dry")["policies"]
    table().assign(obs_0=[1, 0, 0] * EPISODES).to_csv("logs.csv", index=False)
    assert summarize("low")["policies"] == estimates


@pytest.mark.slow
def test_every_estimator_on_logs_with_no_probabilities():
    table().drop(columns="action_logp").to_csv("logs.csv", index=False)
    summary = summarize("low", NAME, "--updates", "600", estimator="is,wis,dr,wdr,fqe,model")
    assert any("fitted to the logs" in note for note in summary["notes"])
    for row in summary["policies"]:
        assert len(row["estimates"]) == 6
        for estimate in row["estimates"].values():
            assert estimate["v_target"] == pytest.approx(MEANS[row["policy"]] * SPAN, abs=0.2)
            assert estimate["verdict"] != "usable"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["low", "--estimator", "fqee"], "fqe"),
        (["low", "--column", "score"], "NAME=HEADER"),
        (["low", "--deterministic"], "Use --estimator model"),
        (["low", "--out", "logs.csv"], "must end in .html"),
        (["low", "--out", "pipe.html"], "only a regular file can be replaced"),
        (["low", "--truth", "logs.csv"], "logs.csv is not what `jaxrl evaluate --json` prints"),
        (["low", "--truth", "other.json"], "other.json has gamma 0.9 "),
        (["low", "--truth", "none.json"], "no value for the policy that is now at low"),
        (
            ["low", "wide"],
            "'wide' does not fit the logs. Its observation has the shapes {'x': (2,)}",
        ),
        (["absent"], "absent"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(arguments, message):
    os.mkfifo("pipe.html")
    Path("other.json").write_text(truth(gamma=0.9))
    Path("none.json").write_text(truth(policies=[]))
    jaxrl.save_policy("wide", policy(0.0, observation_size=2))
    before = {path: path.stat().st_size for path in Path().iterdir()}
    result = ope(*arguments)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr
    assert {path: path.stat().st_size for path in Path().iterdir()} == before
