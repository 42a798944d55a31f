"""On a real Ray instance, in a process of its own so that its settings and threads stay there."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxrl
from tests.serving.policies import POLICY, assert_acts_on, frame

SCRIPT = """
import os, numpy as np, jaxrl
from examples.ray_data import local_ray, predict

with local_ray():
    import ray

    assert ray.util.get_node_ip_address() == "127.0.0.1"
    predict(*(f"{folder}/{name}" for name in ("policy", "in", "out")), keep=["id"])

    predictor = jaxrl.RLPredictor.from_checkpoint(f"{folder}/policy")
    tensors = ray.data.from_numpy(np.load(f"{folder}/x.npy")).rename_columns({"data": "__value__"})
    for kind in ("numpy", "pandas", "pyarrow"):
        actions = tensors.map_batches(predictor, batch_size=200, batch_format=kind)
        columns = actions.take_batch(1000).values()
        np.save(f"{folder}/{kind}.npy", np.column_stack(list(columns)))
"""


@pytest.mark.slow
def test_the_example_and_rays_tensor_column_in_every_batch_format(tmp_path):
    x = np.random.default_rng(0).normal(size=(300, 3))
    np.save(tmp_path / "x.npy", x)
    jaxrl.save_policy(tmp_path / "policy", POLICY)
    table = frame(x).assign(id=range(300), part=[0, 1, 2] * 100)
    table.to_parquet(tmp_path / "in", partition_cols=["part"])

    command = [sys.executable, "-c", f"folder = {str(tmp_path)!r}{SCRIPT}"]
    root = Path(__file__).parents[2]
    result = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert_acts_on(pd.read_parquet(tmp_path / "out").set_index("id").sort_index(), x)
    for kind in ("numpy", "pandas", "pyarrow"):
        assert_acts_on(np.load(tmp_path / f"{kind}.npy"), x)
