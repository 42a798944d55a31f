"""Which rows of which files make one episode."""

import gzip
import json

import numpy as np
import pytest

import jaxrl
from tests.logs.samples import (
    as_lists,
    assert_holds,
    csv_text,
    lengths,
    log,
    take,
    without,
    write_lines,
)

LOG = log()
FORMS = pytest.mark.parametrize(
    "lacks",
    [(), ("t",), ("terminateds",), ("eps_id",), ("eps_id", "t"), ("eps_id", "terminateds")],
    ids="+".join,
)


def read(folder, *logs):
    for number, columns in enumerate(logs):
        write_lines(folder / f"part-{number + 9}.json", columns)
    return jaxrl.read_batch(folder)


@FORMS
def test_separate_collections_with_the_same_ids(tmp_path, lacks):
    unfinished = take(LOG, slice(-1))
    batch = read(tmp_path, *(without(x, *lacks) for x in (unfinished, log((2, 4, 1), seed=1))))
    assert lengths(batch) == [3, 1, 4, 2, 4, 1]


@pytest.mark.parametrize(
    "lacks", [(), ("t",), ("terminateds",), ("t", "terminateds")], ids="+".join
)
def test_an_episode_spans_files(tmp_path, lacks):
    parts = (take(without(LOG, *lacks), rows) for rows in np.split(np.arange(9), [2, 5, 6]))
    assert_holds(read(tmp_path, *parts), {name: LOG[name] for name in ("eps_id", "t", "obs")})


@pytest.mark.parametrize("seed", range(5))
def test_rows_in_any_order(tmp_path, seed):
    order = np.random.default_rng(seed).permutation(9)
    assert_holds(read(tmp_path, *(take(LOG, x) for x in np.split(order, 3))), take(LOG, order))


def test_interleaved_rows_are_counted_within_their_episodes(tmp_path):
    mixed = take(LOG, np.argsort(LOG["t"], kind="stable"))
    assert_holds(read(tmp_path, without(mixed, "t")), mixed)


def test_files_with_and_without_steps(tmp_path):
    assert lengths(read(tmp_path, LOG, without(log(seed=1), "t"))) == [3, 1, 5] * 2


@pytest.mark.parametrize(
    "ids",
    [
        ["a", "b", "ab"],
        ["007", "7", "7.5"],
        [2**53, 2**53 + 1, 2**53 + 2],
        [1, 2**31, 2**32 + 1],
        [2**63, 2**64 + 1, -1],
        ["plumless", "buckeroo", "c"],  # the first two have one CRC-32
    ],
)
def test_ids_that_are_no_int32(tmp_path, ids):
    columns = LOG | {"eps_id": np.repeat(np.array(ids, object), (3, 1, 5))}
    write_lines(tmp_path / "a.json", take(columns, slice(6)))
    (tmp_path / "b.csv").write_text(csv_text(take(columns, slice(6, None))))
    assert lengths(jaxrl.read_batch(tmp_path)) == [3, 1, 5]


def test_named_episodes_that_were_read_apart_can_be_joined(tmp_path):
    columns = LOG | {"eps_id": np.repeat(["a", "b", "c"], (3, 1, 5))}
    paths = (write_lines(tmp_path / "log.json", take(columns, x)) for x in (slice(6), slice(6, 9)))
    assert lengths(jaxrl.concat_samples(map(jaxrl.read_batch, paths))) == [3, 1, 5]


@pytest.mark.parametrize(
    ("logs", "message"),
    [
        ([LOG, LOG], "row 1: It repeats the eps_id, t and values"),
        (
            [take(LOG, slice(7)), take(LOG, slice(6, 9))],
            r"row 1: It repeats the eps_id and t \(2\)",
        ),
        ([LOG, LOG | {"t": LOG["t"] + 50}], "row 1: .* ended in another file"),
        ([without(log(seed=i), "t", "terminateds") for i in (0, 1)], "row 1: .* nothing says"),
        ([without(LOG, "t", "terminateds"), without(log(seed=1), "t")], "row 1: .* nothing says"),
    ],
)
def test_what_is_doubtful_raises(tmp_path, logs, message):
    with pytest.raises(ValueError, match=rf"part-10\.json, line 1, {message}"):
        read(tmp_path, *logs)


def test_a_key_on_some_rows_splits_no_episode(tmp_path):
    rows = [as_lists(take(without(LOG, "eps_id", "t"), row)) for row in range(9)]
    rows[6]["bonus"] = 1
    with pytest.warns(UserWarning, match="bonus"):
        batch = jaxrl.read_batch(write_lines(tmp_path / "rows.json", *map(json.dumps, rows)))
    assert lengths(batch) == [3, 1, 5]


def test_ids_of_worker_and_episode_stay_apart_when_read_apart(tmp_path):
    paths = (
        write_lines(tmp_path / "log.json", log((1,) * 50, first_id=worker << 32))
        for worker in range(1, 9)
    )
    assert len({x for path in paths for x in jaxrl.read_batch(path)["eps_id"].tolist()}) == 400


def test_two_bandit_logs_with_few_distinct_rows_are_no_copies(tmp_path):
    def bandit(seed):
        columns = without(log((1,) * 50, seed), "action_prob", "action_logp")
        return columns | {"obs": np.zeros(50), "rewards": np.ones(50)}

    assert lengths(read(tmp_path, bandit(0), bandit(1))) == [1] * 100


def test_folders_and_globs(tmp_path):
    (folder := tmp_path / "run [1]" / "day").mkdir(parents=True)
    for name in ("_SUCCESS", ".DS_Store", "old.json.bak"):
        (folder / name).write_text("?")
    write_lines(folder / "a.json", take(LOG, slice(4)))
    (folder / "b.CSV").write_text(csv_text(take(LOG, slice(4, None))))
    for path in (folder.parent, tmp_path / "**" / "*"):
        with pytest.warns(UserWarning, match=r"not logs: [^,]*old\.json\.bak$"):
            assert_holds(jaxrl.read_batch(path), LOG)
    assert len(jaxrl.read_batch(tmp_path / "*" / "*" / "*.json")) == 4


def test_a_compressed_log_in_a_folder_is_not_passed_over(tmp_path):
    write_lines(tmp_path / "a.json", take(LOG, slice(4)))
    (tmp_path / "b.csv.gz").write_bytes(gzip.compress(csv_text(take(LOG, slice(4, None))).encode()))
    assert_holds(jaxrl.read_batch(tmp_path), LOG)
    with pytest.raises(ValueError, match=r"b\.csv\.gz: .* more than 100 bytes"):
        jaxrl.read_batch(tmp_path, max_bytes=100)
    (tmp_path / "c.json.zst").write_text("?")
    with pytest.raises(ValueError, match=r"c\.json\.zst is a compressed log"):
        jaxrl.read_batch(tmp_path)


def test_a_divergence_is_kept_beside_a_log_that_marks_none(tmp_path):
    batch = read(tmp_path, LOG | {"diverged": LOG["t"] == 2}, log(seed=1))
    assert np.flatnonzero(batch["diverged"]).tolist() == [2, 6]


@pytest.mark.parametrize("name", ["a.json", "a.csv", "a.parquet", "a.zip", "a.txt"])
@pytest.mark.parametrize("contents", [b"", b"\xff\xfe\0\1 damaged\n" * 9], ids=["empty", "damaged"])
def test_a_file_that_is_no_log_is_named(tmp_path, name, contents):
    (tmp_path / name).write_bytes(contents)
    with pytest.raises(ValueError, match=name):
        jaxrl.read_batch(tmp_path / name)


def test_nothing_to_read(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.json"):
        jaxrl.read_batch(tmp_path / "absent.json")
    with pytest.raises(ValueError, match="holds no file"):
        jaxrl.read_batch(tmp_path)
