import json
from pathlib import Path

import jax
import numpy as np
import pyarrow.parquet as pq
import pytest

import jaxrl
from jaxrl import MultiAgentBatch, SampleBatch, read_batch, write_batch
from tests.logs.samples import assert_holds, lengths, log, take, without
from tests.toys import Constant, Point, Reach

LOG = log()
STORED = Path(__file__).parent.parent / "data"
both = pytest.mark.parametrize("name", ["log.parquet", "log.json"])


def varied():
    """What `tests/data/logs-v1/single.parquet` holds."""
    t = np.array([0, 1, 2, 0, 1])
    pixels = np.arange(5 * 6, dtype=np.uint8).reshape(5, 2, 3)
    return SampleBatch(
        {
            "obs": {"pixels": pixels, "arm": {"joint_0": t / 4, "none": np.zeros((5, 0))}},
            "actions": (t / 8).astype(np.float16)[:, None],
            "rewards": t - 0.5,
            "dones": np.roll(t == 0, -1),
            "state_in_0": t,
        }
    )


def team():
    """What `tests/data/logs-v1/multi.parquet` holds."""
    scout = SampleBatch({"obs": np.eye(2), "actions": [1, 0], "rewards": [2.0, 3.0], "t": [0, 1]})
    return MultiAgentBatch({"arm": varied(), "idle": scout[:0], "scout": scout}, env_steps=6)


def worded():
    """What `tests/data/logs-v2/labelled.parquet` holds."""
    columns = {"obs": np.eye(2), "actions": [1, 0], "rewards": [2.0, 3.0], "t": [0, 1]}
    scout = SampleBatch(columns, {"actions": ["stay", "go"], "obs_1": ["dark", "lit"]})
    return MultiAgentBatch({"arm": varied(), "scout": scout}, env_steps=5)


def assert_identical(ours, theirs):
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    for a, b in zip(*map(jax.tree.leaves, (ours, theirs)), strict=True):
        np.testing.assert_array_equal(a, b, strict=True)


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("logs-v1/single.parquet", varied),
        ("logs-v1/multi.parquet", team),
        ("logs-v2/labelled.parquet", worded),
    ],
)
def test_parquet_gives_back_exactly_what_was_written(tmp_path, name, make):
    write_batch(tmp_path / name, make())
    assert_identical(read_batch(tmp_path / name), make())
    assert_identical(read_batch(STORED / name), make())


@both
def test_a_rollout(tmp_path, name):
    env = jaxrl.Environment(Point(), Reach(), time_limit=0.5)
    batch = jaxrl.rollout(env, Constant(), jax.random.key(0), 4, 7)
    write_batch(tmp_path / name, batch)
    assert_identical(read_batch(tmp_path / name), batch.flatten())
    write_batch(tmp_path / name, SampleBatch(without(batch, "eps_id", "t")), overwrite=True)
    assert lengths(read_batch(tmp_path / name)) == [5, 2] * 4


def test_json_has_whole_episodes_on_each_line(tmp_path):
    columns = log((700, 700, 1500, 2))
    write_batch(tmp_path / "log.json", SampleBatch(columns))
    lines = list(map(json.loads, (tmp_path / "log.json").read_text().splitlines()))
    assert [(line["type"], len(line["obs"])) for line in lines] == [
        ("SampleBatch", rows) for rows in (1400, 1500, 2)
    ]
    assert_holds(read_batch(tmp_path / "log.json"), columns)


def test_multi_agent_json(tmp_path):
    logs = {"a": log((1100, 1100, 5)), "b": take(log((1100,), seed=1), slice(7))}
    batch = MultiAgentBatch({name: SampleBatch(x) for name, x in logs.items()}, 2205)
    write_batch(tmp_path / "log.json", batch)
    assert_identical(read_batch(tmp_path / "log.json"), batch)


@both
def test_a_folder_of_collections(tmp_path, name):
    for seed in range(3):
        write_batch(tmp_path / str(seed) / name, SampleBatch(log(seed=seed)))
    assert lengths(read_batch(tmp_path)) == [3, 1, 5] * 3


@both
def test_a_file_is_replaced_only_when_asked_and_only_whole(tmp_path, name, monkeypatch):
    write_batch(path := tmp_path / name, SampleBatch(LOG))
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_batch(path, SampleBatch(log(seed=1)))

    def fail(_):
        raise OSError("No space left on device")

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="No space"):
        write_batch(path, SampleBatch(log(seed=1)), overwrite=True)
    assert list(tmp_path.iterdir()) == [path]
    assert_holds(read_batch(path), LOG)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (LOG | {"rewards": np.where(LOG["t"] == 2, np.nan, 0)}, "row 2: rewards is NaN"),
        (LOG | {"t": 0 * LOG["t"]}, "row 1: It repeats"),
        (without(LOG, "obs"), "lacks these columns: obs"),
        (take(LOG, slice(0)), "no rows"),
    ],
)
def test_nothing_is_written_that_could_not_be_read(tmp_path, columns, message):
    with pytest.raises(ValueError, match=message):
        write_batch(tmp_path / "log.parquet", SampleBatch(columns))
    assert not list(tmp_path.iterdir())


def test_a_newer_or_damaged_file(tmp_path):
    write_batch(path := tmp_path / "log.parquet", SampleBatch(LOG))
    sound, table = path.read_bytes(), pq.read_table(path)
    part = pq.read_metadata(path).row_group(0).column(0)
    place = part.dictionary_page_offset + part.total_compressed_size - 1
    for damaged in (sound[:-20], sound[:place] + bytes([sound[place] ^ 1]) + sound[place + 1 :]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"log\.parquet: It cannot be read"):
            read_batch(path)
    pq.write_table(table.replace_schema_metadata({"jaxrl": '{"format_version": 3}'}), path)
    with pytest.raises(ValueError, match=r"format version 3.*Upgrade"):
        read_batch(path)
