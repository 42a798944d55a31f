"""MJX, imported without the notice that it prints when Warp is not installed."""

import contextlib
import io

with contextlib.redirect_stdout(io.StringIO()):
    from mujoco import mjx as mjx
