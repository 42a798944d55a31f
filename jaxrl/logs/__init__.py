"""Logs in files: jaxrl's own, RLlib's, Minari's and plain tables."""

from jaxrl.logs.reading import read_batch
from jaxrl.logs.writing import write_batch

__all__ = ["read_batch", "write_batch"]
