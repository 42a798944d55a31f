"""Translates a JAX function of one example into an ONNX model of any number of rows."""

from jaxrl.serving.onnx.interpret import convert

__all__ = ["convert"]
