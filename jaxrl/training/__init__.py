"""Training runs, and what is done with their policies: evaluating, logging and filming."""

from jaxrl.training.collection import collect
from jaxrl.training.evaluation import evaluate, evaluate_saved
from jaxrl.training.filming import film
from jaxrl.training.loop import train
from jaxrl.training.run import Run

__all__ = ["Run", "collect", "evaluate", "evaluate_saved", "film", "train"]
