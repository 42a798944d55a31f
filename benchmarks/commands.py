"""Times `jaxrl train` as a user runs it: a whole process, by default with empty caches."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

JAXRL = sys.executable, "-m", "jaxrl"


class Run(NamedTuple):
    steps: int
    seconds: float
    action_repeat: int
    policy: str
    evaluations: list[tuple[float, float]]  # the seconds until each was printed, and its return


def train(
    task: str,
    seed: int,
    folder: Path,
    *flags: str,
    cache: Path | None = None,
    core: int | None = None,
) -> Run:
    """A run in a new folder within `folder`. With a `core`, it has that one alone."""
    out = Path(tempfile.mkdtemp(prefix=f"{task}-", dir=folder))
    pinned: Sequence[str] = () if core is None else ("taskset", "-c", str(core))
    command = [*pinned, *JAXRL, "train", task, f"--seed={seed}", f"--out={out}", "--json", *flags]
    environment = os.environ | {"JAXRL_CACHE_DIR": str(cache or out / "cache")}
    start, evaluations, pipe = time.perf_counter(), [], subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdout=pipe, stderr=pipe, text=True) as process:
        for line in process.stderr:
            print(task, seed, line, end="", file=sys.stderr, flush=True)
            if " s   return " in line:
                evaluations.append((time.perf_counter() - start, float(line.split()[-1])))
        printed = process.stdout.read()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    summary, seconds = json.loads(printed), time.perf_counter() - start
    return Run(summary["steps"], seconds, summary["action_repeat"], summary["policy"], evaluations)


def evaluate(run: Run) -> float:
    """The mean return of its last policy's mode, over 100 new episodes."""
    command = [*JAXRL, "evaluate", run.policy, "--seed=1000", "--deterministic", "--json"]
    (row,) = json.loads(subprocess.check_output(command))["policies"]
    return row["return"]
