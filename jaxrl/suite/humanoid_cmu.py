"""Humanoid CMU: the humanoid's tasks, for the 56 joints of the CMU motion capture skeleton."""

from typing import ClassVar

from jaxrl.suite import humanoid
from jaxrl.suite.base import Entry, read_spec


class Walk(humanoid.Walk):
    trunk: ClassVar[str] = "thorax"
    spine_axis: ClassVar[str] = "y"
    extremities: ClassVar[tuple[str, ...]] = ("lhand", "lfoot", "rhand", "rfoot")


TASKS = {
    name: Entry(lambda: read_spec("humanoid_CMU").compile(), Walk(speed), 20, control_timestep=0.02)
    for name, speed in {"stand": 0.0, "walk": 1.0, "run": 10.0}.items()
}
