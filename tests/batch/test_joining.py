"""Collections that share ids. Each reward is the number of its true episode."""

import jax
import numpy as np
import pytest

import jaxrl
from jaxrl import SampleBatch, concat_samples
from tests.logs.samples import without, write_lines
from tests.toys import Constant, Point, Reach


def steps(episode, start, stop, ends=False):
    t = np.arange(start, stop)
    return {
        "eps_id": 0 * t + 7,
        "t": t,
        "obs": 100.0 * episode + t,
        "new_obs": 100.0 * episode + t + 1,
        "actions": 0 * t,
        "rewards": 0.0 * t + episode,
        "terminateds": (t == stop - 1) & ends,
    }


def assert_kept_apart(batch):
    ids, truth = (np.ravel(batch[name]).tolist() for name in ("eps_id", "rewards"))
    assert len(set(zip(ids, truth, strict=True))) == len(set(ids)) == len(set(truth))


def from_files(folder, parts):
    for number, columns in enumerate(parts):
        write_lines(folder / f"{number}.json", columns)
    return jaxrl.read_batch(folder)


A1, A2, B1, B2 = steps(1, 0, 3), steps(1, 3, 6), steps(2, 0, 3), steps(2, 3, 6)
CASES = {
    "both from the start": [A1, B1],
    "one after the other": [A1, A2, B1, B2],
    "in turns": [A1, B1, A2, B2],
    "the first goes on": [A1, B1, A2],
    "the second goes on": [A1, B1, B2],
    "steps that only seem to follow": [A1, B2],
    "the second starts earlier": [A2, steps(2, 0, 6)],
    "both from the middle": [A2, B2],
    "no t": [without(x, "t") for x in (A1, B1, B2)],
    "no t and no ends": [without(x, "t", "terminateds") for x in (A1, A2, B1)],
}


@pytest.mark.parametrize("name", CASES)
def test_one_id_in_two_collections(tmp_path, name):
    assert_kept_apart(concat_samples(map(SampleBatch, CASES[name])))
    assert_kept_apart(from_files(tmp_path, CASES[name]))


@pytest.mark.parametrize("later", [steps(2, 2, 6), steps(2, 50, 52)], ids=["overlap", "after"])
def test_steps_that_cannot_be_one_episodes(later):
    parts = (without(x, "new_obs") for x in (steps(1, 0, 4, ends=True), later))
    assert_kept_apart(concat_samples(map(SampleBatch, parts)))


def test_under_jit_and_grad():
    batches = [SampleBatch(x) for x in CASES["in turns"]]
    assert_kept_apart(jax.jit(concat_samples)(batches))

    def total(scale):
        return concat_samples([x.replace(obs=scale * x["obs"]) for x in batches])["obs"].sum()

    for gradient in (jax.grad(total), jax.jit(jax.grad(total))):
        assert gradient(1.0) == sum(x["obs"].sum() for x in CASES["in turns"])


@pytest.mark.parametrize(
    ("parts", "lacks", "message"),
    [
        ([A1, B1, A2, B2], (), "several unfinished episodes"),
        ([A1, B1], ("t", "terminateds"), "nothing says whether it goes on"),
        ([A1, B1], ("t", "eps_id"), "Batch 0 stops within an episode"),
    ],
)
def test_what_cannot_be_told_is_refused(parts, lacks, message):
    with pytest.raises(ValueError, match=message):
        concat_samples(SampleBatch(without(x, "new_obs", *lacks)) for x in parts)


def test_rows_drawn_with_replacement_can_be_joined():
    rng, batch = np.random.default_rng(0), SampleBatch(without(steps(1, 0, 6), "new_obs"))
    assert len(concat_samples(batch[rng.integers(0, 6, 1)] for _ in range(30))) == 30


def test_without_ids_observations_show_that_an_episode_goes_on():
    batches = [SampleBatch(without(x, "eps_id", "t")) for x in (A1, A2)]
    assert len(concat_samples(batches).split_by_episode()) == 1


@pytest.mark.parametrize("lacks", [(), ("t",)])
def test_environments_do_not_run_together_when_flattened(lacks):
    rows = [without(x, "eps_id", *lacks) for x in (A1, B2)]
    batch = SampleBatch(jax.tree.map(lambda *x: np.stack(x), *rows))
    assert_kept_apart(jax.jit(SampleBatch.flatten)(batch))


def test_two_policies_unrolled_in_turns_from_one_key():
    env, key = jaxrl.Environment(Point(), Reach(), time_limit=0.8), jax.random.key(0)
    carries, parts = [jaxrl.Carry.start(env, key, 3)] * 2, []
    for number in (0, 1, 0, 1):
        policy = Constant(1.0 + number)
        carries[number], part = jaxrl.unroll(env, policy, carries[number], key, 3)
        parts.append(part.replace(rewards=np.tile(np.arange(3.0)[:, None] + 3 * number, 3)))
    assert_kept_apart(concat_samples(parts))
