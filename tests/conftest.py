import os

import pytest

os.environ.setdefault("MUJOCO_GL", "disable")


@pytest.fixture(scope="session", autouse=True)
def _keep_kernels_out_of_the_users_cache(tmp_path_factory):
    os.environ.setdefault("JAXRL_CACHE_DIR", str(tmp_path_factory.mktemp("kernels")))
