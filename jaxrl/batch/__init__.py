"""Logged experience, in columns with RLlib's names."""

from jaxrl.batch.multi_agent import MultiAgentBatch, concat_samples
from jaxrl.batch.sample import SampleBatch

__all__ = ["MultiAgentBatch", "SampleBatch", "concat_samples"]
