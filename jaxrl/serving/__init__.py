"""Serves a trained policy: on arrays and tables, on files, and as ONNX."""

from jaxrl.serving.predictor import RLPredictor

__all__ = ["RLPredictor"]
