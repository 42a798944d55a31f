"""Every command applies a saved policy's wrappers and preprocessor.

The task is a point on a line, and the oracle a loop in NumPy that knows nothing of wrappers.
"""

import functools
import json
import signal
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from scipy import stats
from typer.testing import CliRunner

import jaxrl
from jaxrl import wrappers
from jaxrl._core import files
from jaxrl.cli import app
from jaxrl.multi_agent import JointPolicy
from jaxrl.preprocessors import SelectColumns, Standardize
from jaxrl.serving import stacking
from jaxrl.training import tasks
from tests.agents.probes import AGENTS
from tests.toys import Constant, Point, Reach

KEY, TASK, STEPS = jax.random.key(0), "point_mass-easy", 4
BARE = jaxrl.Environment(Point(), Reach(limit=5.0), time_limit=0.8)
REPEATED = wrappers.repeat_action(BARE, 2)
WRAPPED = wrappers.stack_observations(wrappers.rescale_action(REPEATED, 0, 1), 2)
PREPROCESSOR = Standardize({"x": 0.25}, {"x": 0.5})
WEIGHTS = np.array([0.1, -0.2, 0.3, -0.7])  # of the clock and x, each before and now


def linear(env, weights):
    policy = jaxrl.MLPPolicy.create(env.observation_spec(), env.action_spec(), KEY, ())
    params = {"output": {"kernel": jnp.asarray(weights)[:, None], "bias": jnp.zeros(1)}}
    return policy.replace(params=params)


def locations(clock, x, standardised):
    """Of the normal before it is squashed, for one episode's observations."""
    x = (np.asarray(x) - 0.25) / 0.5 if standardised else np.asarray(x)
    before = np.maximum(np.arange(len(x)) - 1, 0)
    return np.stack([np.asarray(clock)[before], clock, x[before], x], 1) @ WEIGHTS


def episode():
    """The observations, the task's actions and the return of the mode of `policy`."""
    clock, x, actions, total = [0.0], [0.0], [], 0.0
    for _ in range(STEPS):
        actions.append(5 * np.tanh(locations(clock, x, True)[-1]))
        total -= sum((x[-1] + 0.1 * step * actions[-1] - 1) ** 2 for step in (1, 2))
        clock, x = [*clock, clock[-1] + 0.2], [*x, x[-1] + 0.2 * actions[-1]]
    return pd.DataFrame({"t": range(STEPS), "clock": clock[:-1], "x": x[:-1]}), actions, total


@pytest.fixture(autouse=True)
def _in_a_folder_with_policies(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxrl.suite.load", lambda *names, engine: BARE)
    policy = linear(WRAPPED, WEIGHTS)
    jaxrl.save_policy("policy", policy, task=TASK, env=WRAPPED, preprocessor=PREPROCESSOR)
    jaxrl.save_policy("stacked", policy, task=TASK, env=WRAPPED)
    jaxrl.save_policy("repeated", linear(BARE, [0.0, 0.0]), task=TASK, action_repeat=2)


def run(command):
    return CliRunner().invoke(app, command.split())


def summary(command):
    result = run(f"{command} --json")
    assert result.exit_code == 0, result.output or result.exception
    return json.loads(result.stdout)


def compare(logs, policy, **options):
    """By importance sampling, without its intervals."""
    plain = functools.partial(jaxrl.ope.ImportanceSampling, num_resamples=0)
    return jaxrl.ope.compare(logs, [policy], 1.0, {"is": plain}, **options)


def estimate(logs, policy, **options):
    return compare(logs, policy, **options).table["v_target"].item()


@pytest.mark.parametrize("agent", AGENTS.values(), ids=AGENTS)
def test_a_learners_policy_is_saved_with_its_wrappers(agent):
    shapes = jax.eval_shape(agent.init, WRAPPED, KEY).policy
    trained = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    jaxrl.save_policy("trained", trained)
    loaded = jaxrl.load_policy("trained")
    assert repr(wrappers.apply(BARE, loaded.wrappers)) == repr(WRAPPED)
    with pytest.raises(ValueError, match="action_repeat is 3, and in the wrappers of the policy"):
        jaxrl.save_policy("other", trained, action_repeat=3)

    jaxrl.save_policy("team", JointPolicy({"p": trained}, {"a": "p"}))
    assert jaxrl.RLPredictor.from_checkpoint("team").action_repeat == 2


def test_evaluate_and_collect():
    _, actions, total = episode()
    (row,) = summary("evaluate policy --episodes 2 --deterministic")["policies"]
    assert (row["return"], row["horizon"]) == (pytest.approx(total, rel=1e-5), STEPS)
    summary("collect policy --episodes 2 --deterministic --out log.json")
    logs = jaxrl.read_batch("log.json")
    taken = logs["action_scale"] * logs["actions"] + logs["action_shift"]
    np.testing.assert_allclose(taken[:, 0], 2 * actions, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [
        {"control_timestep": 0.2},
        {"n_sub_steps": 4, "flat_observation": True, "legacy_step": False},
        {"time_limit": 0.3},
        {"time_limit": np.inf},
    ],
)
def test_the_options_of_an_environment_are_simulated(options):
    env = wrappers.repeat_action(BARE, 2).replace(**options)
    trained = jax.eval_shape(AGENTS["ppo"].init, env, KEY).policy
    policy = linear(env, [0.3, -0.7]).replace(wrappers=trained.wrappers)
    jaxrl.save_policy("changed", policy, task=TASK)
    assert "Infinity" not in Path("changed/policy.json").read_text()
    opened = tasks.open_policy(Path("changed"), None, None)
    assert opened.env.wrappers == opened.policy.wrappers == env.wrappers

    (state, timestep), rewards = env.reset(KEY), []
    while not timestep.last() and len(rewards) < 6:
        state, timestep = env.step(state, policy.distribution(timestep.observation).mode())
        rewards.append(float(timestep.reward))
    (row,) = summary("evaluate changed --episodes 2 --steps 6 --deterministic")["policies"]
    assert (row["return"], row["horizon"]) == (pytest.approx(sum(rewards), 1e-5), len(rewards))


def test_an_option_that_is_as_it_was_is_no_change():
    assert BARE.replace(control_timestep=0.3).replace(n_sub_steps=1, time_limit=0.8).wrappers == ()


def test_ope_takes_one_control_timestep():
    slow = REPEATED.replace(control_timestep=0.2)
    jaxrl.save_policy("slow", linear(BARE, [0.0, 0.0]), task=TASK, env=slow)
    summary("collect slow --episodes 20 --out log.json")
    compare("log.json", "slow")
    with pytest.raises(ValueError, match=r"0.2 s in the logs, and the task's own in the policy"):
        compare("log.json", "repeated")


@pytest.mark.parametrize("agent", AGENTS.values(), ids=AGENTS)
def test_a_policy_has_the_wrappers_that_it_last_trained_in(agent):
    state, later = jax.eval_shape(agent.init, BARE, KEY), REPEATED.replace(time_limit=2)
    for go_on in agent.step, lambda *arguments: agent.train(*arguments, 2):
        assert jax.eval_shape(go_on, later, state)[0].policy.wrappers == later.wrappers


def test_predict_and_export():
    table, actions, _ = episode()
    pd.concat([table, table]).to_csv("in.csv", index=False)
    assert summary("predict policy in.csv --out out.csv")["action_repeat"] == 2
    np.testing.assert_allclose(pd.read_csv("out.csv")["action0"], 2 * actions, atol=1e-5)

    exported = summary("export policy --out policy.onnx")
    assert exported["action_repeat"] == 2
    cells = {f"{x}_{i}": table[x][2 + i] for x in ("clock", "x") for i in (0, 1)}
    row = np.float32([[cells[name] for name in exported["features"]]])
    (action,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": row})
    assert action.item() == pytest.approx(actions[3], abs=1e-5)

    for env, expected in (BARE, actions[3]), (WRAPPED, actions[3] / 10 + 0.5):
        predictor = jaxrl.RLPredictor.from_checkpoint("policy", env)
        assert predictor.predict({k: [x] for k, x in cells.items()})[
            "action"
        ].item() == pytest.approx(expected, abs=1e-5)
    with pytest.raises(ValueError, match=r"stack_observations.*add the column t"):
        predictor.predict(table.drop(columns="t"))
    with pytest.raises(ValueError, match=r"Row 1 .*t is 2, and the row before is not"):
        predictor.predict(table.iloc[[0, 2, 1]])


def test_a_class_of_ones_own_is_rescaled_with_its_density():
    env = wrappers.rescale_action(BARE, 0, 1)
    jaxrl.save_policy("own", Constant(0.75, 0.1), env=env)
    predictor = jaxrl.RLPredictor.from_checkpoint("own", template=Constant())
    action, logp = predictor.predict(np.zeros((1, 2)), return_log_prob=True)
    assert (action.item(), logp.item()) == pytest.approx((2.5, stats.norm.logpdf(0)), abs=1e-5)


def test_stacks_go_on_across_blocks():
    t, history = np.array([0, 1, 2, 3, 4, 0, 1]), stacking.History()
    blocks = np.split(np.arange(7), [1, 2, 2, 6])
    stacks = np.concatenate([history.push(x, t[x], np.array([2, 1, 0])) for x in blocks])
    assert ["".join(map(str, x)) for x in stacks] == [
        "000",
        "001",
        "012",
        "123",
        "234",
        "555",
        "556",
    ]


def weighted_return(logs, log_ratios):
    rewards = np.asarray(logs["rewards"], float).reshape(-1, STEPS)
    return (np.exp(np.cumsum(log_ratios, axis=1)) * rewards).sum(axis=1).mean()


@pytest.mark.parametrize(("logger", "target"), [("repeated", "policy"), ("stacked", "repeated")])
def test_ope_across_wrappers(logger, target):
    summary(f"collect {logger} --episodes 20 --out log.parquet")
    logs = jaxrl.read_batch("log.parquet")
    clock, x = (np.asarray(logs["obs"][k]).reshape(20, STEPS, -1)[..., -1] for k in ("clock", "x"))
    actions = np.asarray(logs["actions"], float).reshape(20, STEPS)
    raw = np.arctanh(actions / 5 if logger == "repeated" else 2 * actions - 1)

    def density(name):
        own = [locations(*pair, name == "policy") for pair in zip(clock, x, strict=True)]
        return stats.norm.logpdf(raw, 0 if name == "repeated" else own)

    expected = weighted_return(logs, density(target) - density(logger))
    assert estimate("log.parquet", target) == pytest.approx(expected, rel=1e-3)


def test_ope_asks_what_other_logs_do_not_say():
    logs = jaxrl.rollout(WRAPPED, linear(WRAPPED, WEIGHTS), KEY, 20, STEPS)
    jaxrl.write_batch("log.parquet", logs)
    command = "ope log.parquet stacked --estimator is"
    assert "pass --action-repeat 2" in run(command).stderr
    assert "the logs have 1" in run(f"{command} --action-repeat 1").stderr
    assert "Pass --action-units" in run(f"{command} --action-repeat 2").stderr
    options = "--gamma 1 --action-repeat 2 --action-units policy"
    value = summary(f"{command} {options}")["policies"][0]["estimates"]["is"]["v_target"]
    assert value == pytest.approx(weighted_return(logs, np.zeros((20, STEPS))), rel=1e-3)


def test_ope_checks_each_file_if_only_some_say_how_they_were_made():
    policy = linear(BARE, [0.0, 0.0])
    jaxrl.save_policy("plain", policy, task=TASK)
    jaxrl.write_batch("logs/bare.parquet", jaxrl.rollout(BARE, policy, KEY, 20, STEPS))

    def read(logger, target):
        summary(f"collect {logger} --episodes 20 --steps 4 --out logs/new.parquet --overwrite")
        return compare("logs", target)

    assert read("plain", "plain").summary["episodes"] == 40
    with pytest.raises(ValueError, match="action repeat of 1, and the logs have 2"):
        read("repeated", "plain")
    rescaled = wrappers.rescale_action(BARE, 0, 1)
    jaxrl.save_policy("rescaled", linear(rescaled, [0.0, 0.0]), task=TASK, env=rescaled)
    with pytest.raises(ValueError, match=r"new\.parquet says what units"):
        read("rescaled", "plain")


def test_ope_takes_no_truth_of_another_repeat_or_preprocessor():
    def read(name):
        options = {"truth": "truth.json", "deterministic": True}
        result = jaxrl.ope.compare("log.parquet", [name], 0.99, [Nothing], **options)
        return dict(result.table[["policy", "truth"]].to_numpy())

    class Nothing(jaxrl.ope.ReturnEstimator):
        def evaluate(self, logs, key):
            return {"v_target": jnp.zeros(())}, {}

    summary("collect stacked --episodes 20 --out log.parquet")
    evaluated = summary("evaluate policy --episodes 2 --deterministic")
    Path("truth.json").write_text(json.dumps(evaluated))
    assert read("policy") == {"policy": evaluated["policies"][0]["value"]}
    with pytest.raises(ValueError, match="has no value for the policy"):
        read("stacked")
    evaluated = summary("evaluate policy --episodes 2 --deterministic --action-repeat 1 --steps 4")
    Path("truth.json").write_text(json.dumps(evaluated))
    with pytest.raises(
        ValueError, match="at an action repeat of 1, and it is estimated at its own"
    ):
        read("policy")


def test_a_preprocessor_for_other_columns():
    policy, picks = linear(BARE, [0.5, -1.0]), SelectColumns({"clock": "when", "x": "where"})
    steps = [Standardize({"where": 1}, {"where": 2}), picks]
    jaxrl.save_policy("renames", policy, task=TASK, preprocessor=picks)
    jaxrl.save_policy("converts", policy, task=TASK, preprocessor=steps)
    assert tasks.open_policy(Path("renames"), None, None).policy.layout == policy.layout
    assert "preprocessor cannot be applied" in run("evaluate converts").stderr

    where, when, raw = np.random.default_rng(0).normal(size=(3, 20 * STEPS))
    logp = stats.norm.logpdf(raw, 0.5 * when - (where - 1) / 2) - np.log(5 / np.cosh(raw) ** 2)
    columns = {"where": where, "when": when, "actions": 5 * np.tanh(raw), "action_logp": logp}
    table = pd.DataFrame(columns | {"t": np.arange(len(raw)) % STEPS, "rewards": 1.0})
    table.to_csv("log.csv", index=False)
    assert estimate("log.csv", "converts", columns={"obs": ["where", "when"]}) == pytest.approx(
        4, 1e-3
    )


COMMANDS = {
    "old.parquet": "collect stacked --episodes 20",
    "old.html": "ope log.parquet stacked --estimator is",
    "old.csv": "predict stacked log.parquet",
    "old.onnx": "export stacked",
}


@pytest.mark.parametrize("out", [*COMMANDS, "old.gif"])
def test_every_command_replaces_a_file_only_on_request(out):
    Path(out).write_text("mine")
    result = run(f"{COMMANDS.get(out, 'render stacked')} --out {out}")
    assert (result.exit_code, Path(out).read_text()) == (1, "mine")
    assert f"{out} exists. Pass --overwrite" in result.stderr


@pytest.mark.parametrize("out", COMMANDS)
def test_a_terminated_command_leaves_no_draft(out, monkeypatch):
    summary("collect stacked --episodes 20 --out log.parquet")
    Path(out).write_text("mine")
    before = sorted(Path().iterdir())
    monkeypatch.setattr(files, "sync", lambda _: signal.raise_signal(signal.SIGTERM))
    assert run(f"{COMMANDS[out]} --out {out} --overwrite").exit_code == 128 + signal.SIGTERM
    assert (sorted(Path().iterdir()), Path(out).read_text()) == (before, "mine")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("collect stacked --out a.parquet --episodes 1000000000000", "keeping 1,000,000,000,000"),
        ("evaluate stacked --episodes 1000000000000", "keeping 1,000,000,000,000"),
        ("evaluate repeated --steps 2000000000 --episodes 256", "running 256 episodes"),
        (f"train {TASK} --out run --num-envs 1e9", "num_envs (1,000,000,000)"),
        (f"train {TASK} --out run --eval-episodes 1e12", "keeping 1,000,000,000,000"),
    ],
)
def test_what_cannot_fit_in_memory_is_refused_at_once(command, cause, monkeypatch):
    endless = BARE.replace(time_limit=np.inf)
    monkeypatch.setattr(Point, "engine", "toy", raising=False)
    monkeypatch.setattr("jaxrl.suite.load", lambda *names, engine: endless)
    before = sorted(Path().iterdir())
    result = run(command)
    assert (result.exit_code, cause in result.stderr) == (1, True), result.output
    assert sorted(Path().iterdir()) == before
