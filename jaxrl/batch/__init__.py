"""Experience, in columns with RLlib's names, and the rollouts that gather it."""

from jaxrl.batch.sample import SampleBatch

__all__ = ["SampleBatch"]
