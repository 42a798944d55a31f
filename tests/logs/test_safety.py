"""Reading a file runs none of its code, reads no other file, and stays within max_bytes."""

import contextlib
import os
import pickle

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import ray.data  # noqa: F401  (it registers the type that unpickles)
from ray.data._internal.object_extensions.arrow import ArrowPythonObjectType
from ray.data.extensions import ArrowTensorArray
from typer.testing import CliRunner

import jaxrl
from jaxrl.cli import app
from tests.logs.samples import assert_holds
from tests.logs.test_minari import write
from tests.serving.policies import POLICY, X, assert_acts_on, frame

pytestmark = pytest.mark.filterwarnings("ignore:Left out")
STEPS = {"obs": [0.5, 1.5], "actions": [0, 1], "rewards": [1.0, 2.0], "t": [0, 1]}
NESTINGS = {
    "alone": lambda x: x,
    "struct": lambda x: pa.StructArray.from_arrays([x], ["0"]),
    "list of structs": lambda x: pa.ListArray.from_arrays(range(len(x) + 1), NESTINGS["struct"](x)),
    "map": lambda x: pa.MapArray.from_arrays(range(len(x) + 1), ["k"] * len(x), x),
}


@pytest.fixture
def payload(tmp_path):
    """Makes cells that would make a folder, and afterwards checks that none has."""

    class MakesAFolder:
        def __reduce__(self):
            return os.makedirs, (str(tmp_path / "ran"), 0o700, True)

    def cells(rows):
        storage = pa.array([pickle.dumps(MakesAFolder())] * rows, pa.large_binary())
        return ArrowPythonObjectType().wrap_array(storage)

    cells(1).to_pylist()
    (tmp_path / "ran").rmdir()
    yield cells
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("nesting", NESTINGS)
def test_a_pickled_cell_in_a_log_does_not_run(tmp_path, payload, nesting):
    path, cells = tmp_path / "log.parquet", NESTINGS[nesting](payload(2))
    for notes in ({}, {"type": ["SampleBatch"] * 2}):
        pq.write_table(pa.table(STEPS | notes | {"infos": cells}), path)
        assert jaxrl.read_batch(path)["rewards"].tolist() == [1, 2]
    tables = [STEPS | {name: cells} for name in ("obs", "eps_id")]
    for columns in [*tables, {"item": cells}, {"value": cells}]:
        pq.write_table(pa.table(columns), path)
        with pytest.raises(ValueError, match=r"log\.parquet"):
            jaxrl.read_batch(path)
        with contextlib.suppress(ValueError):
            jaxrl.SampleBatch.from_arrow(pa.table(columns))


def test_nor_in_predict(tmp_path, payload):
    jaxrl.save_policy(policy := tmp_path / "policy", POLICY)
    table, source, out = pa.table(frame()), tmp_path / "in.parquet", tmp_path / "out.parquet"
    command = ["predict", str(policy), str(source), "--out", str(out), "--overwrite"]
    for nest in NESTINGS.values():
        pq.write_table(table.append_column("note", nest(payload(5))), source)
        assert CliRunner().invoke(app, [*command, "--keep", "note"]).exit_code == 0
        assert_acts_on(pq.read_table(out).drop_columns("note").to_pandas())
        pq.read_table(out).to_pylist()  # the output carries no payload either
        pq.write_table(faulty := table.set_column(2, "height", nest(payload(5))), source)
        assert "height" in CliRunner().invoke(app, command).stderr
        with pytest.raises(ValueError, match="height"):
            jaxrl.RLPredictor(POLICY).predict(faulty)


def rewrite(folder, change, **options):
    path = folder / "data" / "0" / "part-0.arrow"
    table = change(pa.ipc.open_file(pa.BufferReader(path.read_bytes())).read_all())
    with pa.ipc.new_file(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as file:
        file.write_table(table)
    return folder


def test_nor_in_minaris_arrow_files(tmp_path, payload):
    cells = NESTINGS["struct"](payload(4))
    folder = rewrite(write(tmp_path / "set", "arrow"), lambda x: x.append_column("infos", cells))
    assert len(jaxrl.read_batch(folder)) == 5
    rewrite(folder, lambda x: x.drop_columns("rewards").append_column("rewards", cells))
    with pytest.raises(ValueError, match="not numbers"):
        jaxrl.read_batch(folder)


def test_rays_tensors_keep_their_shapes(tmp_path):
    grid = X[:4].reshape(2, 2, 3)
    tensors = ArrowTensorArray.from_numpy(grid)
    for obs, expected in ((tensors, grid), (NESTINGS["struct"](tensors), {"0": grid})):
        pq.write_table(pa.table(STEPS | {"obs": obs}), tmp_path / "log.parquet")
        assert_holds(jaxrl.read_batch(tmp_path / "log.parquet"), {"obs": expected})


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_minaris_arrow_files_count_towards_the_limit(tmp_path, compression):
    zeros = pa.FixedSizeListArray.from_arrays(np.zeros(200_000), 50_000)
    folder = write(tmp_path, "arrow")
    rewrite(folder, lambda x: x.append_column("infos", zeros), compression=compression)
    assert len(jaxrl.read_batch(folder, max_bytes=2_000_000)) == 5
    with pytest.raises(ValueError, match="more than 1,000,000 bytes"):
        jaxrl.read_batch(folder, max_bytes=1_000_000)


def test_repeated_text_counts_at_any_depth(tmp_path):
    text = pa.DictionaryArray.from_arrays([0] * 100, ["x" * 50_000])
    cells = pa.ListArray.from_arrays([0, 25, 50, 75, 100], NESTINGS["struct"](text))
    pq.write_table(pa.table({"infos": cells.to_pylist()}), tmp_path / "log.parquet")
    rewrite(write(tmp_path / "set", "arrow"), lambda x: x.append_column("infos", cells))
    for name in ("log.parquet", "set"):
        with pytest.raises(ValueError, match="more than 1,000,000 bytes"):
            jaxrl.read_batch(tmp_path / name, max_bytes=1_000_000)


def test_so_does_text_that_is_stored_as_deltas(tmp_path):
    table = pa.table(
        dict.fromkeys(STEPS, np.arange(100)) | {"note": [{"text": "x" * 50_000}] * 100}
    )
    options = {"use_dictionary": False, "column_encoding": {"note.text": "DELTA_BYTE_ARRAY"}}
    pq.write_table(table, tmp_path / "log.parquet", **options)
    assert len(jaxrl.read_batch(tmp_path / "log.parquet")) == 100
    with pytest.raises(ValueError, match="more than 1,000,000 bytes"):
        jaxrl.read_batch(tmp_path / "log.parquet", max_bytes=1_000_000)


def external_storage(file, other):
    other.write_bytes(np.ones(3).tobytes())
    del file["episode_0/rewards"]
    file.create_dataset("episode_0/rewards", (3,), float, external=[(str(other), 0, 24)])


def virtual(file, other):
    layout = h5py.VirtualLayout((3,), float)
    layout[:] = h5py.VirtualSource(str(other), "episode_0/rewards", (3,))
    del file["episode_0/rewards"]
    file.create_virtual_dataset("episode_0/rewards", layout)


def link(name, is_soft=False):
    def change(file, other):
        del file[name]
        file["elsewhere" if is_soft else name] = h5py.ExternalLink(str(other), name)
        if is_soft:
            file[name] = h5py.SoftLink("/elsewhere")

    return change


@pytest.mark.parametrize(
    "change",
    [
        external_storage,
        virtual,
        link("episode_0"),
        link("episode_0/observations/grid"),
        link("episode_0/rewards", is_soft=True),
    ],
)
def test_hdf5_leads_to_no_other_file(tmp_path, change):
    path, other = (write(tmp_path / x, "hdf5") / "data" / "main_data.hdf5" for x in "ab")
    with h5py.File(path, "a") as file:
        change(file, other)
    with pytest.raises(ValueError, match=r"episode_0.* (another file|other files)"):
        jaxrl.read_batch(tmp_path / "a")
