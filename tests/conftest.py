import os

import pytest

os.environ.setdefault("MUJOCO_GL", "disable")


@pytest.fixture(scope="session", autouse=True)
def _keep_kernels_out_of_the_users_cache(request):
    os.environ.setdefault("JAXRL_CACHE_DIR", str(request.config.cache.mkdir("kernels")))
