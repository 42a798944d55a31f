"""Tasks of dm_control's Control Suite, with its models, start states, observations and rewards."""

from jaxrl.suite.catalogue import describe
from jaxrl.suite.loading import ALL_TASKS, load
from jaxrl.suite.rewards import tolerance

__all__ = ["ALL_TASKS", "describe", "load", "tolerance"]
