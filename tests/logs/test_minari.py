import io
import json
import shutil

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import jaxrl
from tests.logs.samples import assert_holds, lengths

STEPS = 3, 2
SPACE = {
    "type": "Dict",
    "subspaces": {
        "grid": {"type": "Box", "shape": [2, 2]},
        "pair": {"type": "Tuple", "subspaces": [{"type": "Discrete"}]},
        "pixels": {"type": "Box", "shape": [32, 32]},
    },
}


def jpeg(shade):
    Image.new("L", (32, 32), int(shade)).save(stream := io.BytesIO(), "JPEG", quality=100)
    return stream.getvalue()


def write(folder, storage):
    """Each observation is filled with its step's number."""
    (data := folder / "data").mkdir(parents=True)
    description = {"total_episodes": 2, "total_steps": 5, "observation_space": json.dumps(SPACE)}
    description["action_space"] = json.dumps({"type": "Box", "shape": [1]})
    (data / "metadata.json").write_text(json.dumps(description))
    for number, size in enumerate(STEPS):
        t = np.arange(size + 1)
        rest = {"rewards": t / 2, "terminations": t == size - 1, "truncations": t < 0}
        if storage == "hdf5":
            with h5py.File(data / "main_data.hdf5", "a") as file:
                episode = file.create_group(f"episode_{number}")
                episode.update(
                    {name: x[:-1] for name, x in (rest | {"actions": -t[:, None]}).items()}
                )
                episode["observations/grid"] = t[:, None, None] * np.ones((2, 2))
                episode["observations/pair/_index_0"] = t
                pixels = episode.create_dataset(
                    "observations/pixels", len(t), h5py.vlen_dtype("u1")
                )
                for i in t:
                    pixels[i] = np.frombuffer(jpeg(i), "u1")
            continue
        rows = [{"grid": [1.0 * i] * 4, "pair": {"0": i}, "pixels": jpeg(i)} for i in t]
        table = pa.table(rest | {"observations": rows, "actions": (-t[:, None]).tolist()})
        (episode := data / str(number)).mkdir()
        (episode / "metadata.json").write_text("{}")
        writer = pq.ParquetWriter if storage == "parquet" else pa.ipc.new_file
        with writer(episode / f"part-0.{storage}", table.schema) as file:
            file.write_table(table)
    return folder


def observations(t):
    filled = t[:, None, None]
    return {
        "grid": filled * np.ones((2, 2)),
        "pair": {"0": t},
        "pixels": filled * np.ones((32, 32)),
    }


@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_a_data_set(tmp_path, storage):
    batch, t = jaxrl.read_batch(write(tmp_path, storage)), np.array([0, 1, 2, 0, 1])
    assert lengths(batch) == list(STEPS)
    assert_holds(batch, {"obs": observations(t), "new_obs": observations(t + 1), "t": t})
    assert_holds(batch, {"actions": -t[:, None], "rewards": t / 2})
    assert batch["terminateds"].tolist() == [False, False, True, False, True]
    assert "action_logp" not in batch


def test_a_lost_episode_is_noticed(tmp_path):
    shutil.rmtree(write(tmp_path / "a", "arrow") / "data" / "1")
    with h5py.File(write(tmp_path / "b", "hdf5") / "data" / "main_data.hdf5", "a") as file:
        del file["episode_1"]
    for name in "ab":
        with pytest.raises(ValueError, match="missing"):
            jaxrl.read_batch(tmp_path / name)
