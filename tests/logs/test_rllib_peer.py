"""Against RLlib's own reader and writer, which import with the extra `test` and start no Ray."""

import json

import jax
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ray.rllib.offline.json_reader import JsonReader
from ray.rllib.offline.json_writer import JsonWriter
from ray.rllib.policy import sample_batch as rllib

import jaxrl
from tests.logs.samples import as_lists, assert_holds, batch_line, log, take, write_lines

LOG = log((3, 1200, 5))
SIZE = len(LOG["t"])
PAIR = (np.arange(SIZE) % 3, np.arange(SIZE) % 5)
CHANGES = {
    "arrays": {},
    "a dict": {"obs": {"x": LOG["obs"], "arm": {"angle": LOG["rewards"]}}},
    "tuples": {"obs": (LOG["obs"], LOG["t"]), "actions": PAIR},
}


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.parametrize("is_multi", [False, True])
def test_rllib_reads_our_json(tmp_path, name, is_multi):
    columns = LOG | CHANGES[name]
    batch = jaxrl.SampleBatch(columns)
    path = tmp_path / "log.json"
    jaxrl.write_batch(path, jaxrl.MultiAgentBatch({"a": batch}, SIZE) if is_multi else batch)
    theirs = rllib.concat_samples(list(JsonReader(str(path)).read_all_files()))
    theirs = theirs["a"] if is_multi else theirs
    assert_holds(theirs, columns)
    assert [len(episode) for episode in theirs.split_by_episode()] == [3, 1200, 5]
    assert JsonReader(str(path)).next().count == 1203 or is_multi


def parts(*arrays):
    return {str(number): array for number, array in enumerate(arrays)}


def test_we_read_rllibs_tuples(tmp_path):
    """Its writer spells a tuple of arrays as text unless it compresses them."""
    columns = take(LOG | CHANGES["tuples"], slice(3))
    writer = JsonWriter(str(tmp_path), compress_columns=["obs", "actions"])
    writer.write(rllib.SampleBatch(columns))
    assert_holds(jaxrl.read_batch(tmp_path), {x: parts(*columns[x]) for x in ("obs", "actions")})


def lines_with(actions, *spans):
    return [take(LOG, x) | {"actions": [part[x].tolist() for part in actions]} for x in spans]


@pytest.mark.parametrize(
    ("actions", "spans"),
    [
        (PAIR, [slice(3)]),
        (PAIR, [slice(2), slice(2, 3)]),  # the second line explains the first
        ((PAIR[0], LOG["rewards"]), [slice(2)]),  # an array has one type
        ((PAIR[0], LOG["obs"]), [slice(2)]),  # and one shape
    ],
)
def test_a_list_for_each_part_of_an_action(tmp_path, actions, spans):
    batch = jaxrl.read_batch(write_lines(tmp_path / "log.json", *lines_with(actions, *spans)))
    assert_holds(batch, {"actions": take(parts(*actions), slice(spans[-1].stop))})


def test_a_list_for_each_step(tmp_path):
    path, first = tmp_path / "log.json", take(LOG, slice(2))
    write_lines(path, first | {"actions": [[0, [0.5, 1.5]], [1, [2.5, 3.5]]]})
    expected = parts(np.arange(2), np.arange(4).reshape(2, 2) + 0.5)
    assert_holds(jaxrl.read_batch(path), {"actions": expected})

    square = {"actions": np.array([[0, 1], [2, 3]])}
    with pytest.raises(ValueError, match="line 1: actions is ambiguous"):
        jaxrl.read_batch(write_lines(path, first | square))
    assert_holds(jaxrl.read_batch(path, {"actions": "actions"}), square)
    jaxrl.write_batch(path, jaxrl.SampleBatch(first | square), overwrite=True)
    assert_holds(jaxrl.read_batch(path), square)


def test_records_wrapped_in_value(tmp_path):
    columns = take(LOG, slice(3))
    batch, rows = json.loads(batch_line(columns)), [as_lists(take(columns, i)) for i in range(3)]
    for records in ([batch], [json.dumps(batch)], rows):
        wrapped = [{"value": record} for record in records]
        write_lines(tmp_path / "log.json", *map(json.dumps, wrapped))
        pq.write_table(pa.Table.from_pylist(wrapped), tmp_path / "log.parquet")
        for name in ("log.json", "log.parquet"):
            assert_holds(jaxrl.read_batch(tmp_path / name), columns)


def test_a_batch_takes_a_tuple_as_rllibs_does():
    for rows in (2, 3):
        columns = take(LOG | CHANGES["tuples"], slice(rows))
        assert_holds(jaxrl.SampleBatch(columns), rllib.SampleBatch(columns))
    grid = jax.tree.map(lambda x: x[:6].reshape(2, 3, *x.shape[1:]), LOG | CHANGES["tuples"])
    assert_holds(jaxrl.SampleBatch(grid).replace(obs=grid["obs"]), grid)
    obs, rewards = zip(*[(np.zeros(2), 1.0), (np.ones(2), 2.0)], strict=True)
    assert jaxrl.SampleBatch({"obs": obs, "rewards": rewards})["obs"].tolist() == [[0, 0], [1, 1]]
