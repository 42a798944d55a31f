"""Several devices and several hosts, in processes of their own: JAX fixes both at its start."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest


def start(*arguments):
    command = [sys.executable, "-m", "tests.on_a_mesh", *map(str, arguments)]
    root = Path(__file__).parent.parent
    return subprocess.Popen(command, cwd=root, stderr=subprocess.PIPE, text=True)


def finish(*processes):
    try:
        for process in processes:
            errors = process.communicate(timeout=600)[1]
            assert process.returncode == 0, errors
    finally:
        for process in processes:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize(
    "check", ["results", "learning", "engines", "context", "agents", "replay", "runs"]
)
def test_four_devices(check):
    finish(start(check))


@pytest.mark.slow
def test_two_processes_of_two_devices():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    finish(*(start("results,learning", port, number) for number in range(2)))
