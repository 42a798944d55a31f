import json
import shutil
from collections import OrderedDict
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from dm_env import specs

import jaxrl
from jaxrl.distributions import Normal
from jaxrl.io import checkpoint
from tests.toys import Constant, assert_trees_equal

VERSION_1 = Path(__file__).parent / "data" / "policy-v1"
OBSERVATION = OrderedDict(speed=jnp.array([1.0, -2.0]), height=jnp.array(0.5))


def make_policy(low=(-30.0, 1.0), high=(30.0, 2.0)):
    """The policy in `VERSION_1`: its arrays are ramps, so it does not depend on any generator."""
    action_spec = specs.BoundedArray((2,), np.float32, low, high)
    policy = jaxrl.MLPPolicy.create(OBSERVATION, action_spec, jax.random.key(0), (2,))
    ramps = jax.tree.map(lambda x: jnp.arange(1.0, x.size + 1).reshape(x.shape) / 8, policy)
    return ramps.replace(bounds=policy.bounds)


@pytest.fixture
def saved(tmp_path):
    return Path(shutil.copytree(VERSION_1, tmp_path / "policy"))


def test_format_version_1_opens_and_acts_as_it_did():
    policy = jaxrl.load_policy(VERSION_1)
    assert_trees_equal(policy, make_policy())
    ramp = np.arange(1, 7) / 8
    features = (np.array([1, -2, 0.5]) - ramp[:3]) / np.sqrt(ramp[:3])
    loc = np.tanh(features @ ramp.reshape(3, 2) + ramp[:2]) @ ramp[:4].reshape(2, 2) + ramp[:2]
    expected = [0, 1.5] + np.array([30, 0.5]) * np.tanh(loc)
    for observation in (OBSERVATION, dict(OBSERVATION)):  # JAX orders these differently
        np.testing.assert_allclose(policy.distribution(observation).mode(), expected, rtol=1e-5)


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
    assert checkpoint.saved_task(tmp_path) == "point_mass-easy"
    assert checkpoint.saved_task(VERSION_1) is None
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
    (saved / "policy.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(ValueError, match=r"version 2.*Upgrade"):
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
    with pytest.raises(TypeError, match="not a Constant"):
        jaxrl.save_policy(tmp_path, Constant())
    with pytest.raises(ValueError, match=r"'speed': \(2,\).* but got .*'sped'"):
        make_policy().distribution({"sped": jnp.ones(2), "height": 1.0})
