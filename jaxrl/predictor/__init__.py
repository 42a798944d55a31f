"""Serves a trained policy: on arrays and tables, on files, and as ONNX."""

from jaxrl.predictor.predictor import RLPredictor

__all__ = ["RLPredictor"]
