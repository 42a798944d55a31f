"""Logs in files: jaxrl's own, RLlib's, Minari's and plain tables."""

from jaxrl.io.logs.reading import read_batch
from jaxrl.io.logs.writing import write_batch

__all__ = ["read_batch", "write_batch"]
