"""Predicts for Parquet files of any size with Ray Data. It needs the extra `ray`.

    python examples/ray_data.py POLICY observations/ actions/ --keep id

If `RAY_ADDRESS` is set, it uses that cluster, whose nodes need jaxrl and both folders.
"""

import argparse
import contextlib
import os
import site
import tempfile
from collections.abc import Iterator
from pathlib import Path

import jaxrl


def predict(policy: str, source: str, out: str, keep: list[str]) -> None:
    import ray

    # The predictor travels to the workers, so they need no access to the checkpoint.
    predictor = jaxrl.RLPredictor.from_checkpoint(policy)
    actions = ray.data.read_parquet(source).map_batches(
        predictor.predict,
        fn_kwargs={"keep": keep},  # Ray may reorder rows, so keep something that identifies them
        batch_size=65536,
        batch_format="pyarrow",
    )
    actions.write_parquet(out, mode="error")


@contextlib.contextmanager
def local_ray() -> Iterator[None]:
    """Ray on loopback, with no dashboard and no usage statistics. Enter it before importing Ray."""
    with tempfile.TemporaryDirectory() as home:
        # Even with statistics off, Ray asks clouds' metadata servers unless it finds this file.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(PYTHONUSERBASE=site.getuserbase(), HOME=home)
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # means loopback, on Linux too
        import ray

        with ray.init("local", include_dashboard=False):
            yield


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("policy", "source", "out"):
        parser.add_argument(name, type=os.path.abspath)
    parser.add_argument("--keep", nargs="*", default=[])
    options = parser.parse_args()
    with contextlib.nullcontext() if os.environ.get("RAY_ADDRESS") else local_ray():
        predict(**vars(options))
