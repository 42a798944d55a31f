import json
import os
import shutil
import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs
from flax import linen, struct

import jaxrl
from jaxrl._core import files
from jaxrl.checkpoints import arrays, saved_policy
from jaxrl.distributions import Normal, Scaled
from jaxrl.networks import MLP
from jaxrl.policies.view import View
from jaxrl.preprocessors import SelectColumns, Standardize
from tests.networks.parts import LSTM
from tests.toys import Constant, assert_trees_equal

VERSION_1 = Path(__file__).parent / "data" / "policy-v1"
VERSION_2 = Path(__file__).parent / "data" / "policy-v2"
VERSION_4 = Path(__file__).parent / "data" / "policy-v4"
VERSION_5 = Path(__file__).parent / "data" / "policy-v5"
PREPROCESSOR = [
    Standardize({"z": 1}, {"z": 2}),
    SelectColumns({"speed": ["u", "v"], "height": "z"}),
]
OBSERVATION = OrderedDict(speed=jnp.array([1.0, -2.0]), height=jnp.array(0.5))


def make_policy(low=(-30.0, 1.0), high=(30.0, 2.0)):
    """The policy in `VERSION_1`: its arrays are ramps, so it does not depend on any generator."""
    action_spec = specs.BoundedArray((2,), np.float32, low, high)
    policy = jaxrl.MLPPolicy.create(OBSERVATION, action_spec, jax.random.key(0), (2,))
    ramps = jax.tree.map(lambda x: jnp.arange(1.0, x.size + 1).reshape(x.shape) / 8, policy)
    return ramps.replace(bounds=policy.bounds)


class Own(jaxrl.Policy):
    """The policy in `VERSION_2 / "own"`, with every kind of leaf and setting."""

    inner: jaxrl.MLPPolicy
    space: jaxrl.ScalableBoxActionSpace
    extras: dict
    gain: float = 0.1
    network: linen.Module = struct.field(pytree_node=False, default=linen.Dense(2))
    activation: Callable = struct.field(pytree_node=False, default=jnp.tanh)

    def distribution(self, observation):
        loc = self.activation(self.gain * self.inner.distribution(observation).mode())
        return Scaled(Normal(loc, 1.0), self.space)


def make_own():
    extras = {"none": jnp.zeros((0, 2)), "count": jnp.int32(3), "half": jnp.ones(2, jnp.bfloat16)}
    space = jaxrl.ScalableBoxActionSpace(2, -1, 1, None, None, True, {"low": 0, "high": 4})
    return Own(make_policy(), space, extras)


def with_inner(own, **fields):
    return own.replace(inner=own.inner.replace(**fields))


def make_recurrent():
    """The policy in `VERSION_5 / "recurrent"`, with parts and a mask."""
    seen = {"speed": jnp.ones(2), "action_mask": {"gear": jnp.array([True, False, True])}, "z": 1}
    parts = {"gear": specs.DiscreteArray(3), "pedals": (specs.BoundedArray((), "f", 0, 1),)}
    seen, key = jax.tree.map(jnp.asarray, seen), jax.random.key(0)
    policy = jaxrl.NetworkPolicy.of(LSTM(2), seen, parts, key, actor_keys=["speed"])
    ramps = jax.tree.map(lambda x: jnp.arange(1.0, x.size + 1).reshape(x.shape) / 8, policy)
    return ramps.replace(bounds=policy.bounds)


def blank(policy):
    return jax.tree.map(jnp.zeros_like, policy)


@pytest.fixture(params=[VERSION_1, VERSION_2 / "mlp", VERSION_4 / "mlp"], ids=["v1", "v2", "v4"])
def saved(request, tmp_path):
    return Path(shutil.copytree(request.param, tmp_path / "policy"))


def test_format_version_1_opens_and_acts_as_it_did():
    policy = jaxrl.load_policy(VERSION_1)
    assert_trees_equal(policy, make_policy())
    ramp = np.arange(1, 7) / 8
    features = (np.array([1, -2, 0.5]) - ramp[:3]) / np.sqrt(ramp[:3])
    loc = np.tanh(features @ ramp.reshape(3, 2) + ramp[:2]) @ ramp[:4].reshape(2, 2) + ramp[:2]
    expected = [0, 1.5] + np.array([30, 0.5]) * np.tanh(loc)
    for observation in (OBSERVATION, dict(OBSERVATION)):  # JAX orders these differently
        np.testing.assert_allclose(policy.distribution(observation).mode(), expected, rtol=1e-5)


@pytest.mark.parametrize("folder", [VERSION_2, VERSION_4, VERSION_5], ids=["v2", "v4", "v5"])
def test_later_format_versions_open_and_act_as_they_did(folder):
    predictor = jaxrl.RLPredictor.from_checkpoint(folder / "mlp")
    assert_trees_equal(predictor.policy, make_policy())
    assert saved_policy.load(folder / "mlp").task == "point_mass-easy"
    (action,) = predictor.predict({"u": [1], "v": [-2], "z": [2]})["action"]
    np.testing.assert_allclose(action, make_policy().distribution(OBSERVATION).mode(), rtol=1e-6)

    own = jaxrl.load_policy(folder / "own", blank(make_own()))
    assert_trees_equal(own, make_own())
    expected = 2 + 2 * np.tanh(action / 10)
    np.testing.assert_allclose(own.distribution(OBSERVATION).mode(), expected, rtol=1e-6)


def test_a_class_of_ones_own_is_restored_with_a_template(tmp_path):
    policy = make_own()
    policy.extras["key"] = jax.random.key(7)
    jaxrl.save_policy(tmp_path, policy)
    template = jax.eval_shape(lambda: policy)
    loaded = jaxrl.RLPredictor.from_checkpoint(tmp_path, template=template).policy
    assert loaded.extras.pop("key") == policy.extras.pop("key")
    assert_trees_equal(loaded, policy)
    assert (loaded.extras["half"].dtype, type(loaded.gain)) == (jnp.bfloat16, float)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda own: None, "is a Own, whose code is not saved.*template="),
        (lambda own: Constant(), "the template a Constant"),
        (lambda own: own.replace(gain=jnp.ones(2)), r"gain has the shape \[2\]"),
        (lambda own: own.replace(extras={}), "extras.*count.* is not in the template"),
        (lambda own: own.replace(activation=jnp.sin), "activation is sin, and was saved as tanh"),
        (lambda own: own.replace(network=linen.Dense(2, False)), "network.use_bias is False"),
        (lambda own: own.replace(space=type(own.space)(2)), "scale_action_space is False"),
        (lambda own: with_inner(own, view=View(own.inner.layout[::-1])), "layout"),
    ],
)
def test_a_template_that_would_act_differently_is_refused(change, message):
    with pytest.raises(ValueError, match=message):
        jaxrl.load_policy(VERSION_2 / "own", change(make_own()))


@pytest.mark.parametrize("folder", [VERSION_4, VERSION_5], ids=["v4", "v5"])
def test_the_network_within_a_template_is_compared(folder):
    with pytest.raises(ValueError, match="activation is relu"):
        jaxrl.load_policy(folder / "own", with_inner(make_own(), actor=MLP((2,), "relu")))


def test_a_policy_opens_at_every_moment_of_its_replacement(saved, monkeypatch):
    highs = []

    def then_load(operation):
        def run(source, target, **options):
            operation(source, target, **options)
            if any(Path(x).is_relative_to(saved) for x in (source, target)):
                highs.append(float(jaxrl.load_policy(saved).bounds[1][0]))

        return run

    for name in ("rename", "replace"):
        monkeypatch.setattr(os, name, then_load(getattr(os, name)))
    jaxrl.save_policy(saved, make_policy(-1.0, 1.0), overwrite=True)
    assert (highs[0], set(highs[1:])) == (30, {1})
    assert len(list((saved / "arrays").iterdir())) == 1


def test_a_round_trip_through_a_relative_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    policy = make_policy(-1e10, 1e10)
    jaxrl.save_policy("new [folder]/policy", policy)
    loaded = jaxrl.load_policy("new [folder]/policy")
    assert_trees_equal(loaded, policy)
    assert isinstance(loaded.distribution(OBSERVATION), Normal)
    assert [entry.name for entry in Path("new [folder]").iterdir()] == ["policy"]


def test_a_task_is_saved_if_it_is_named(tmp_path):
    jaxrl.save_policy(tmp_path, make_policy(), task="point_mass-easy")
    assert saved_policy.load(tmp_path).task == "point_mass-easy"
    assert saved_policy.load(VERSION_1).task is None
    with pytest.raises(TypeError, match="task must be a name"):
        jaxrl.save_policy(tmp_path, make_policy(), task=("point_mass", "easy"))


def test_only_a_policy_is_replaced_and_only_on_request(saved):
    other = make_policy(-1.0, 1.0)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        jaxrl.save_policy(saved, other)
    with pytest.raises(FileExistsError, match="other than a saved policy"):
        jaxrl.save_policy(saved.parent, other, overwrite=True)
    jaxrl.save_policy(saved, other, overwrite=True)
    assert_trees_equal(jaxrl.load_policy(saved), other)


def test_a_failed_save_keeps_the_old_policy(saved, monkeypatch):
    def fill_disk(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_text", fill_disk)
    with pytest.raises(OSError, match="No space"):
        jaxrl.save_policy(saved, make_policy(-1.0, 1.0), overwrite=True)
    assert_trees_equal(jaxrl.load_policy(saved), make_policy())
    assert list(saved.parent.iterdir()) == [saved]


def test_a_newer_format_is_refused(saved):
    (saved / "policy.json").write_text(json.dumps({"format_version": 6}))
    with pytest.raises(ValueError, match=r"version 6.*Upgrade"):
        jaxrl.load_policy(saved)


@pytest.mark.parametrize("pattern", ["policy.json", "arrays/**/*"])
def test_truncated_files_are_reported(saved, pattern):
    for file in filter(Path.is_file, saved.glob(pattern)):
        file.write_bytes(file.read_bytes()[:20])
    with pytest.raises(ValueError, match="damaged"):
        jaxrl.load_policy(saved)


def test_other_mistakes_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match="no saved policy"):
        jaxrl.load_policy(tmp_path)
    with pytest.raises(TypeError, match="not a dict"):
        jaxrl.save_policy(tmp_path, make_policy().params)
    with pytest.raises(TypeError, match="loc is a str"):
        jaxrl.save_policy(tmp_path, Constant("left"))
    with pytest.raises(ValueError, match=r"'speed': \(2,\).* but got .*'sped'"):
        make_policy().distribution({"sped": jnp.ones(2), "height": 1.0})


def test_a_truncated_file_is_named(tmp_path):
    shutil.copytree(Path(__file__).parent / "data" / "policy-v3", tmp_path, dirs_exist_ok=True)
    (index,) = tmp_path.glob("arrays/*/manifest.ocdbt")
    index.write_bytes(index.read_bytes()[:50])
    with pytest.raises(ValueError, match=r"manifest\.ocdbt has 50 bytes"):
        jaxrl.load_policy(tmp_path)


@pytest.mark.parametrize(
    ("saved", "given"), [(np.array([1, 2]), np.array([1, 3])), ({"a": 1, "b": 2}, {"a": 1})]
)
def test_static_arrays_and_mappings_must_be_those_saved(tmp_path, saved, given):
    class Tabled(Constant):
        table: object = struct.field(pytree_node=False, default=None)

    jaxrl.save_policy(tmp_path, Tabled(table=saved))
    with pytest.raises(ValueError, match="does not fit the template: table is"):
        jaxrl.load_policy(tmp_path, Tabled(table=given))


def test_format_version_4_keeps_wrappers_and_teams():
    team = saved_policy.load(VERSION_4 / "team")
    assert (team.mapping, team.split) == ({"a": "only", "b": "only"}, {"agents": "2x3"})
    assert team.policy.wrappers == (
        ("replace", (("control_timestep", 0.05), ("time_limit", None)), None),
        ("repeat_action", (2,), None),
        ("rescale_action", ((-30.0, 1.0), (30.0, 2.0)), (0.0, 4.0)),
    )
    member = team.policy.policies["only"]
    assert_trees_equal(member, make_policy().replace(wrappers=team.policy.wrappers))


def test_format_version_5_keeps_networks_and_parts():
    assert_trees_equal(jaxrl.load_policy(VERSION_5 / "recurrent", LSTM(2)), make_recurrent())


def test_an_action_repeat_of_version_2_is_a_wrapper(tmp_path):
    description = shutil.copytree(VERSION_2 / "mlp", tmp_path / "policy") / "policy.json"
    description.write_text(json.dumps(json.loads(description.read_text()) | {"action_repeat": 3}))
    assert jaxrl.load_policy(tmp_path / "policy").wrappers == (("repeat_action", (3,), None),)


def test_a_policy_holds_nothing_of_the_machine_that_wrote_it(tmp_path):
    """Whatever it held, in plain text or not, would differ between these two saves."""
    contents = []
    for name in ("here", "elsewhere/else"):
        jaxrl.save_policy(tmp_path / name, make_policy())
        (data,) = (tmp_path / name / "arrays").iterdir()
        text = (tmp_path / name / "policy.json").read_text().replace(data.name, "")
        contents.append((text, data.read_bytes()))
    assert contents[0] == contents[1]
    assert b"/" not in contents[0][0].encode() + contents[0][1]


@pytest.mark.parametrize("folders", [4, 1])
def test_threads_save_and_load_at_once(tmp_path, folders):
    policies = [make_policy(-high, high) for high in (1.0, 2.0, 3.0, 4.0)]
    start = threading.Barrier(4)

    def work(number):
        path = tmp_path / str(number % folders)
        start.wait()
        assert jaxrl.load_policy(VERSION_2 / "mlp").layout
        for _ in range(10):
            jaxrl.save_policy(path, policies[number], task=str(number), overwrite=True)
            loaded = saved_policy.load(path)
            assert loaded.policy.bounds[1][0] == int(loaded.task) + 1

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4), timeout=120))
    assert len(list(tmp_path.iterdir())) == len(list(tmp_path.glob("*/arrays/*"))) == folders


def test_a_load_that_a_save_overtakes_gives_the_new_policy(saved, monkeypatch):
    pending = [make_policy(-1.0, 1.0)]

    def after_a_save(read):
        def run(*arguments):
            while pending:
                jaxrl.save_policy(saved, pending.pop(), overwrite=True)
            return read(*arguments)

        return run

    for name in ("read", "read_orbax"):
        monkeypatch.setattr(arrays, name, after_a_save(getattr(arrays, name)))
    assert_trees_equal(jaxrl.load_policy(saved), make_policy(-1.0, 1.0))


def test_the_next_save_removes_whatever_a_killed_one_left(saved, tmp_path_factory, monkeypatch):
    """A copy of the files has no locks, as if their process had been killed at that moment."""
    moments = []

    def then_copy(operation):
        def run(*arguments):
            operation(*arguments)
            moments.append(shutil.copytree(saved.parent, tmp_path_factory.mktemp("kill") / "a"))

        return run

    with monkeypatch.context() as patch:
        for owner, name in ((os, "rename"), (os, "replace"), (files, "sync")):
            patch.setattr(owner, name, then_copy(getattr(owner, name)))
        jaxrl.save_policy(saved, make_policy(-1.0, 1.0), overwrite=True)
    assert len(moments) >= 5
    for folder in moments:
        jaxrl.save_policy(folder / "other", make_policy())
        assert sorted(x.name for x in folder.iterdir()) == ["other", "policy"]
        jaxrl.save_policy(folder / "policy", make_policy(), overwrite=True)
        assert len(list((folder / "policy" / "arrays").iterdir())) == 1


def test_a_draft_in_use_is_left_alone_and_replaces_no_file_that_appears(tmp_path):
    def write():
        with files.drafting(tmp_path / "a", overwrite=False) as draft:
            draft.write_text("draft")
            jaxrl.save_policy(tmp_path / "policy", make_policy())
            (tmp_path / "a").write_text(draft.read_text().upper())

    with pytest.raises(FileExistsError):
        write()
    assert (tmp_path / "a").read_text() == "DRAFT"


def test_a_fitted_behavior_of_version_2_loads():
    obs = np.linspace(-1, 1, 8)[:, None]
    columns = {"obs": obs, "actions": obs, "rewards": np.ones(8), "terminateds": np.ones(8, bool)}
    model = jaxrl.ope.FittedBehavior(hidden_sizes=(2,), num_updates=200)
    train = jaxrl.ope.ImportanceSampling(Constant(), 1.0, behavior=model).train
    trained, _ = jax.eval_shape(train, jaxrl.SampleBatch(columns), jax.random.key(0))
    policy = jaxrl.load_policy(VERSION_2 / "behavior", trained.behavior)
    assert policy.distribution(np.array([0.5])).mode() == pytest.approx(0.37172312)  # as it gave
