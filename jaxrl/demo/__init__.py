"""The whole loop on cartpole: train, log, estimate, and check the estimates."""

from jaxrl.demo.loop import run

__all__ = ["run"]
