import base64
import collections
import json
import os
import zipfile

import lz4.frame
import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import jaxrl
from jaxrl.logs import chunks
from tests.logs.samples import (
    as_lists,
    assert_holds,
    batch_line,
    lengths,
    log,
    pack,
    take,
    without,
    write_lines,
)

LOG = log()
ROWS = [as_lists(take(LOG, row)) for row in range(9)]


def read(tmp_path, *lines, **options):
    return jaxrl.read_batch(write_lines(tmp_path / "log.json", *lines), **options)


@pytest.mark.parametrize(
    "lines",
    [
        [LOG | {"infos": [{}] * 9}],
        [take(LOG, slice(2)), "", take(LOG, slice(0)), take(LOG, slice(2, None))],
        ["\ufeff" + batch_line(LOG) + "\r"],
        [json.dumps(row | {"agent_id": None}) for row in ROWS],
        [json.dumps(row | {"obs": pack(np.array(row["obs"]))}) for row in ROWS],
        [without(LOG, "action_prob")],
        [without(LOG, "action_logp", "t")],
        [without(LOG, "terminateds", "truncateds") | {"dones": LOG["terminateds"]}],
        [
            without(take(LOG, slice(4)), "terminateds", "truncateds", "action_logp")
            | {"dones": LOG["terminateds"][:4]},
            take(LOG, slice(4, None)),
        ],
    ],
    ids=["batch", "spans", "bom", "rows", "packed-rows", "logp", "prob", "dones", "old-and-new"],
)
def test_forms_of_one_log(tmp_path, lines):
    assert_holds(read(tmp_path, *lines), LOG)


IMAGES = np.arange(9 * 24.0).reshape(9, 2, 3, 4)


@pytest.mark.parametrize("protocol", [3, 4, 5])
@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (IMAGES.astype(np.uint8), IMAGES),
        (IMAGES.astype(">f4"), IMAGES),
        (np.asfortranarray(IMAGES), IMAGES),
        (IMAGES.transpose(0, 2, 1, 3), IMAGES.transpose(0, 2, 1, 3)),
        (list(np.arange(9.0)), np.arange(9.0)),
        ((IMAGES, IMAGES[:, 0]), {"0": IMAGES, "1": IMAGES[:, 0]}),
        (collections.OrderedDict(x=IMAGES), {"x": IMAGES}),
        (np.array([{"x": image} for image in IMAGES]), {"x": IMAGES}),
    ],
)
def test_compressed_columns(tmp_path, stored, expected, protocol):
    line = LOG | {"obs": pack(stored, protocol, store_size=protocol != 4)}
    assert_holds(read(tmp_path, line), {"obs": expected})


def test_a_pickle_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with pytest.raises(ValueError, match=r"line 1: The compressed obs .*mkdir.* only NumPy"):
        read(tmp_path, LOG | {"obs": pack(MakesAFolder())})
    assert not (tmp_path / "ran").exists()


def test_a_pickle_cannot_multiply_itself(tmp_path):
    nested = [0.0]
    for _ in range(60):
        nested = [nested, nested]
    with pytest.raises(ValueError, match="several places"):
        read(tmp_path, LOG | {"obs": pack(nested)})
    with pytest.raises(ValueError, match="max_bytes"):
        read(tmp_path, LOG | {"obs": pack([np.zeros(1000)] * 9)}, max_bytes=20_000)
    far_slot = base64.b64encode(lz4.frame.compress(b"\x80\x04Nr\xff\xff\xff\x7f.")).decode()
    with pytest.raises(ValueError, match="damaged"):
        read(tmp_path, LOG | {"obs": far_slot})


@pytest.mark.parametrize("store_size", [True, False])
def test_the_limit_on_a_compressed_column(tmp_path, store_size):
    line = LOG | {"obs": pack(np.zeros((9, 10_000)), store_size=store_size)}
    with pytest.raises(ValueError, match=r"line 1.* more than 100,000 bytes.*max_bytes"):
        read(tmp_path, line, max_bytes=100_000)
    assert read(tmp_path, line, max_bytes=800_000)["obs"].shape == (9, 10_000)


def test_the_limit_on_a_line(tmp_path, monkeypatch):
    monkeypatch.setattr(chunks, "LONGEST_LINE", len(batch_line(LOG)) + 1)
    with pytest.raises(ValueError, match="line 2: It is longer than"):
        read(tmp_path, LOG, log((30,), first_id=0))


def test_a_zip_and_its_limit(tmp_path):
    with zipfile.ZipFile(tmp_path / "logs.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("run/part-10.json", batch_line(take(LOG, slice(5, None))))
        archive.writestr("run/part-9.json", batch_line(take(LOG, slice(5))))
        archive.writestr("__MACOSX/run/._part-9.json", b"\0\5")
    assert_holds(jaxrl.read_batch(tmp_path / "logs.zip"), LOG)
    with pytest.raises(ValueError, match=r"logs\.zip: .* more than 1,000 bytes"):
        jaxrl.read_batch(tmp_path / "logs.zip", max_bytes=1000)


def test_multi_agent_lines(tmp_path):
    other = log(seed=1) | {"obs": np.ones((9, 5))}
    lines = [
        {
            "type": "MultiAgentBatch",
            "count": rows.stop - rows.start,
            "policy_batches": as_lists({"a": take(LOG, rows), "b": take(other, rows)}),
        }
        for rows in (slice(0, 2), slice(2, 9))
    ]
    batch = read(tmp_path, *map(json.dumps, lines))
    assert (batch.env_steps(), batch.agent_steps()) == (9, 18)
    assert_holds(batch["a"], LOG)
    assert_holds(batch["b"], other)


def test_agents_of_one_policy_share_steps(tmp_path):
    rows = [without(row, "t") | {"agent_id": name} for row in ROWS for name in ("left", "right")]
    batch = read(tmp_path, *map(json.dumps, rows))
    assert batch["t"].tolist() == np.repeat(LOG["t"], 2).tolist()
    assert len(set(batch["agent_index"].tolist())) == 2


def changed(name, row, value, columns=LOG):
    values = columns[name].tolist()
    values[row] = value
    return columns | {name: values}


LATER = log(first_id=20)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (batch_line(LATER)[:-9], ": It is not a whole JSON object"),
        ("[1, 2]", ": It holds a list"),
        (without(LATER, "rewards"), ": It has no column rewards"),
        (without(LATER, "action_prob", "action_logp"), ": It lacks action_logp or action_prob"),
        (without(LATER, "eps_id"), ": It lacks eps_id"),
        (LATER | {"obs": np.zeros((9, 3))}, r": It has rows of obs with the shape \(3,\)"),
        (LATER | {"actions": [0, 1]}, ": actions has 2 rows, and rewards has 9"),
        (LATER | {"rewards": np.zeros((9, 2))}, ": rewards needs one number a row"),
        (LATER | {"obs": pack(LOG["obs"])[:-8]}, ": The compressed obs cannot be read"),
        (LATER | {"obs": pack(np.array(["a"] * 9))}, ": .* not of numbers"),
        ('{"type": "MultiAgentBatch"}', ": A MultiAgentBatch needs"),
        (changed("rewards", 3, np.nan, LATER), ", row 4: rewards is NaN"),
        (changed("rewards", 3, None, LATER), ", row 4: rewards is empty"),
        (changed("rewards", 3, 1e39, LATER), ", row 4: rewards is 1e.39, too large for float32"),
        (changed("obs", 3, [0, np.inf], LATER), r", row 4: obs\[1\] is inf"),
        (changed("obs", 3, [0], LATER), r", row 4: obs has the shape \(1,\)"),
        (changed("t", 2, 0.5, LATER), ", row 3: t is 0.5"),
        (changed("t", 2, 1, LATER), r", row 3: It repeats the eps_id and t \(1\)"),
        (LOG, ", row 1: It repeats the eps_id and t"),
        (changed("eps_id", 2, None, LATER), ", row 3: eps_id is empty"),
        (changed("eps_id", 2, 2.0**60, LATER), ", row 3: eps_id .* lost digits"),
        (changed("terminateds", 2, 2, LATER), ", row 3: terminateds is 2, not true or false"),
        (changed("action_prob", 3, 0.99, LATER), ", row 4: .* contradicts action_logp"),
        (changed("action_prob", 3, 0.0, LATER), ", row 4: .* contradicts action_logp"),
        (changed("action_logp", 3, -np.inf, LATER), ", row 4: action_logp is -inf"),
        *(
            (without(changed("action_prob", 3, value, LATER), "action_logp"), f", row 4: {message}")
            for value, message in [
                (0.0, "action_prob is 0, not a positive"),
                (-0.1, "action_prob is -0.1, not a positive"),
                (49.8, "A discrete action's probability is 49.8"),
            ]
        ),
    ],
)
def test_a_fault_is_placed(tmp_path, line, message):
    with pytest.raises(ValueError, match=rf"log\.json, line 2{message}"):
        read(tmp_path, LOG, line)


def test_the_logarithm_survives_underflow(tmp_path):
    logp = np.full(9, -200.0)
    for columns in (
        LOG | {"action_logp": logp, "action_prob": np.zeros(9)},
        without(LOG, "action_logp") | {"action_prob": np.exp(logp)},
    ):
        assert_holds(read(tmp_path, columns), {"action_logp": logp})


def test_columns_that_cannot_be_held_are_named(tmp_path):
    extras = {"note": ["a"] * 9, "seq_lens": [9], "clock": [2**40] * 9, "value": [np.nan] * 9}
    with pytest.warns(UserWarning, match="cannot hold: clock, note, seq_lens"):
        assert "value" in read(tmp_path, LOG | extras)
    with pytest.warns(UserWarning, match="not every row has: value"):
        assert len(read(tmp_path, LOG, LATER | {"value": np.ones(9)})) == 18


def read_parquet(tmp_path, table, **options):
    pq.write_table(table, tmp_path / "log.parquet")
    return jaxrl.read_batch(tmp_path / "log.parquet", **options)


def test_parquet_rows(tmp_path):
    table = pa.Table.from_pylist([row | {"module_id": None} for row in ROWS])
    assert_holds(read_parquet(tmp_path, table), LOG)
    rest = table.drop_columns("obs")
    notes = {
        "ARROW:extension:name": "ray.data.arrow_tensor",
        "ARROW:extension:metadata": "[2, 3, 4]",
    }
    for field, column in [
        ("obs", pa.array(map(pack, IMAGES))),
        ("obs", pa.FixedShapeTensorArray.from_numpy_ndarray(IMAGES)),
        (
            pa.field("obs", pa.list_(pa.float64()), metadata=notes),
            pa.array(IMAGES.reshape(9, -1).tolist()),
        ),
    ]:
        assert_holds(read_parquet(tmp_path, rest.append_column(field, column)), {"obs": IMAGES})


def test_parquet_with_a_batch_in_each_row(tmp_path):
    records = [json.loads(batch_line(take(LOG, rows))) for rows in (slice(4), slice(4, None))]
    assert_holds(read_parquet(tmp_path, pa.Table.from_pylist(records)), LOG)


@pytest.mark.parametrize("column", [np.zeros(100_000), ["x" * 100_000] * 9], ids=["zeros", "text"])
def test_the_limit_on_parquet(tmp_path, column):
    with pytest.raises(ValueError, match="more than 300,000 bytes"):
        read_parquet(tmp_path, pa.table({"obs": column}), max_bytes=300_000)


def episode_state(observations, start, stop, lookback, finalized):
    def encode(x):
        return {b"nd": True, b"type": x.dtype.str, b"shape": x.shape, b"data": x.tobytes()}

    def buffer(values, extra=0):
        rows = range(start - lookback, stop + extra)
        data = take(values, np.array(rows)) if finalized else [take(values, i) for i in rows]
        return {"data": data, "lookback": lookback, "finalized": finalized}

    state = {name: buffer(LOG[name]) for name in ("actions", "rewards")} | {
        "id_": "d5e1f0c2a9b84d7e",
        "agent_id": None,
        "observations": buffer(observations, extra=1),
        "extra_model_outputs": {"action_logp": buffer(LOG["action_logp"])},
        "t_started": start,
        "is_terminated": False,
        "is_truncated": stop == 8,
    }
    return msgpack.packb(state, default=encode)


@pytest.mark.parametrize("finalized", [False, True])
@pytest.mark.parametrize("obs", [IMAGES, {"x": IMAGES, "y": LOG["obs"]}], ids=["array", "dict"])
def test_parquet_episodes_in_fragments(tmp_path, finalized, obs):
    items = [episode_state(obs, 0, 5, 0, finalized), episode_state(obs, 5, 8, 2, finalized)]
    batch = read_parquet(tmp_path, pa.table({"item": items}))
    assert lengths(batch) == [8]
    assert_holds(batch, {name: LOG[name][:8] for name in ("actions", "rewards", "action_logp")})
    assert_holds(batch, {"obs": take(obs, slice(8)), "new_obs": take(obs, slice(1, 9))})
    assert_holds(batch, {"t": np.arange(8), "truncateds": np.arange(8) == 7})
    with pytest.raises(ValueError, match=r"log\.parquet, row 2: "):
        read_parquet(tmp_path, pa.table({"item": [items[0], items[1][:-30]]}))
