import copy
import itertools
import logging
import os
import pickle
import re
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml

from jaxrl import MultiAgentConfig, PolicySpec, check_multi_agent, multi_agent
from tests.multi_agent import games

DATA = Path(os.environ.get("JAXRL_TEST_DATA", "missing"))
REFERENCE = DATA.parent / "reference" / "rllib_check_multi_agent.txt"
DEFAULTS = {
    "policies": {"default_policy": PolicySpec(config={})},
    "policies_to_train": ("default_policy",),
    "observation_fn": None,
    "replay_mode": "independent",
    "count_steps_by": "env_steps",
    "policy_map_capacity": 100,
    "policy_map_cache": None,
}


@pytest.mark.parametrize("block", [{}, None, {"policies": []}, {"policies": {}}])
def test_the_defaults(block):
    assert check_multi_agent({"multiagent": block}) == (DEFAULTS["policies"], False)
    config = MultiAgentConfig.from_dict({"multiagent": block})
    assert {name: getattr(config, name) for name in DEFAULTS} == DEFAULTS
    assert config.policy_mapping_fn("anyone") == "default_policy"


def outcome(check, block):
    try:
        return check({"multiagent": block})
    except (KeyError, ValueError) as error:
        return type(error)


@pytest.mark.skipif(not REFERENCE.is_file(), reason="needs RLlib's function beside the test data")
def test_results_and_exceptions_are_rllibs_and_the_input_is_untouched():
    scope = {
        "PolicySpec": PolicySpec,
        "DEFAULT_POLICY_ID": "default_policy",
        "COMMON_CONFIG": {"multiagent": DEFAULTS | {"policy_mapping_fn": None}},
        **dict.fromkeys(["MultiAgentPolicyConfigDict", "PartialTrainerConfigDict"], dict),
        "__name__": "rllib",
    }
    exec(re.sub(r" *from ray.*", "", REFERENCE.read_text()), scope)
    specs = [PolicySpec(), [None] * 4, (int, 1, 2, {"x": 1}), [None] * 3, None, "four", {}]
    specs += [[None, None, None, []], PolicySpec(config="x")]
    policies = [None, [], ["a", "b", "a"], ("a",), {"default_policy"}, {"a", 1}, {1: PolicySpec()}]
    policies += [{"a": spec, "default_policy": PolicySpec()} for spec in specs]
    others = [{}, {"extra": 1}, {"replay_mode": "lockstep"}, {"replay_mode": None}]
    others += [{"count_steps_by": "agent_steps"}, {"count_steps_by": "episodes"}]
    trained = [None, [], ["a"], {"a", "z"}, ("default_policy",), [1], callable]
    seen = set()
    for ids, to_train, other in itertools.product(policies, trained, others):
        block = {"policies": ids, "policies_to_train": to_train} | other
        before = copy.deepcopy(block)
        actual = outcome(check_multi_agent, block)
        assert block == before
        assert actual == outcome(scope["check_multi_agent"], before), block
        seen.add(actual if isinstance(actual, type) else actual[1])
    assert seen == {True, False, KeyError, ValueError}


def test_a_set_has_a_stable_order_and_a_list_its_own():
    assert list(check_multi_agent({"multiagent": {"policies": set("qwerty")}})[0]) == list("eqrtwy")
    config = MultiAgentConfig.from_dict({"policies": [*"qwe"], "policies_to_train": {*"wqe"}})
    assert (list(config.policies), config.policies_to_train) == ([*"qwe"], (*"eqw",))


def test_the_result_shares_no_dict_with_the_input():
    block = {"policies": {"a": PolicySpec(config={"gamma": 0.5})}, "policy_mapping_fn": {0: "a"}}
    config = MultiAgentConfig.from_dict(block)
    again = pickle.loads(pickle.dumps(config))
    block["policies"]["a"].config.clear()
    block["policy_mapping_fn"].clear()
    assert (config, hash(config)) == (again, hash(again))


def test_configs_with_arrays_can_be_compared():
    first, second = ({"policies": {"a": PolicySpec(config={"x": np.full(3, x)})}} for x in (0, 1))
    assert MultiAgentConfig.from_dict(first) != MultiAgentConfig.from_dict(second)


def test_a_type_may_be_a_jitted_function():
    jitted = jax.jit(games.with_identity)
    assert MultiAgentConfig.from_dict({"observation_fn": {"type": jitted}}).observation_fn is jitted


def test_training_nothing_is_warned_of(caplog):
    with caplog.at_level(logging.WARNING):
        check_multi_agent({"multiagent": {}})
        assert not caplog.text
        check_multi_agent({"multiagent": {"policies_to_train": []}})
    assert "policies_to_train is empty" in caplog.text


@pytest.mark.parametrize(
    ("block", "kind", "message"),
    [
        ({"polices": []}, KeyError, "'polices'. Did you mean 'policies'"),
        ({"policies": "ab"}, ValueError, r"not a string. Write \['ab'\]"),
        ({"policies_to_train": "default_policy"}, ValueError, "not a string"),
        ({"policies_to_train": ["defualt_policy"]}, ValueError, "Did you mean 'default_policy'"),
        ({"policies_to_train": {"default_policy": False}}, ValueError, "must list the ids"),
        ({"policies_to_train": 1}, ValueError, "must be a list of ids or a function"),
        ({"policy_mapping_fn": "a.b"}, ValueError, "a function, a table"),
        ({"policy_mapping_fn": {"x": "p"}}, ValueError, "'x' is mapped to an unknown policy"),
        ({"policy_mapping_fn": {"type": "no.Such"}}, ValueError, "'no.Such', which cannot be imp"),
        ({"policy_mapping_fn": {"type": "os.Such"}}, ValueError, "cannot be imported"),
        ({"policy_mapping_fn": {"type": games.Numbered, "x": 1}}, ValueError, "cannot be built"),
        ({"policy_mapping_fn": {"type": "builtins.int"}}, ValueError, "not a function"),
        ({"observation_fn": 3}, ValueError, "observation_fn must be a function"),
    ],
)
def test_a_mistake_is_named(block, kind, message):
    with pytest.raises(kind, match=message):
        check_multi_agent({"multiagent": block})


@pytest.mark.parametrize(
    "mapping",
    [
        lambda agent: f"p{agent}",
        lambda agent, episode, worker, **kwargs: f"p{agent}",
        lambda agent, episode, /, *, worker: f"p{agent}",
        lambda agent, prefix="p", *args: f"{prefix}{agent}",
        "p{}".format,
        {0: "p0", 1: "p1"},
        {0: "p0", 1: "p1", "type": "p0"},
        {"type": "tests.multi_agent.games.Numbered"},
        {"type": "tests.multi_agent.games:numbered", "prefix": "p"},
        {"type": games.Numbered, "prefix": "p"},
        {"type": lambda prefix: games.Numbered(prefix), "prefix": "p"},
    ],
)
def test_every_form_of_mapping(mapping):
    config = MultiAgentConfig.from_dict({"policies": ["p0", "p1"], "policy_mapping_fn": mapping})
    assert [config.policy_mapping_fn(agent) for agent in (0, 1)] == ["p0", "p1"]


@pytest.mark.skipif(not DATA.is_dir(), reason="needs JAXRL_TEST_DATA")
@pytest.mark.parametrize(
    ("name", "policies", "trained"),
    [
        ("alpha_star_cartpole", ["p0", "p1", "p2", "p3"], 4),
        ("appo_cartpole", ["p0", "p1", "p2", "p3"], 4),
        ("leela_connect4", ["p_0", "p_1"], 1),
        ("maddpg_two_step", ["p0", "p1"], 2),
        ("pg_no_multiagent_key", None, 0),
    ],
)
def test_rllibs_own_files(name, policies, trained, monkeypatch):
    (experiment,) = yaml.safe_load((DATA / "rllib-configs" / f"{name}.yaml").read_bytes()).values()
    config = experiment["config"]
    if policies is None:
        with pytest.raises(KeyError, match="no key 'multiagent'"):
            check_multi_agent(config)
        return
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(ValueError, match="PolicyMappingFn', which cannot be imported"):
        check_multi_agent(config)

    local = {"type": "tests.multi_agent.games.Numbered", "prefix": policies[0][:-1]}
    config["multiagent"]["policy_mapping_fn"] = local
    specs, is_multi_agent = check_multi_agent(config)
    assert (list(specs), is_multi_agent) == (policies, True)
    checked, env, key = MultiAgentConfig.from_dict(config), games.TwoRooms(), jax.random.key(0)
    assert checked.policies_to_train == tuple(policies[:trained])

    def run():
        return multi_agent.rollout(
            env, multi_agent.JointPolicy.create(env, checked, key), key, 3, 2
        )

    assert list(jax.eval_shape(run).policy_batches) == policies[:2]
