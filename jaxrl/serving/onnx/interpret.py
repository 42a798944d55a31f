"""Walks a jaxpr. JAX computes whatever does not depend on the input, and the rest becomes nodes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import onnx
from jax.extend import core

from jaxrl._core.types import Atom, Equation, Jaxpr, PyTree
from jaxrl.policies.layout import named_leaves
from jaxrl.serving.onnx import rules
from jaxrl.serving.onnx.graph import Graph, Tensor, Value

_CALLS = {"jit", "closed_call", "remat2", "custom_jvp_call", "custom_vjp_call"}


def convert(function: Callable[[PyTree], PyTree], example: PyTree) -> onnx.ModelProto:
    """The model's inputs and outputs are the arrays of the function's, named by their paths."""
    sources = [Tensor(k, x.shape, np.dtype(x.dtype)) for k, x in named_leaves(example).items()]
    graph, (jaxpr, shapes) = Graph(sources), jax.make_jaxpr(function, return_shape=True)(example)
    results = zip(named_leaves(shapes), _interpret(graph, jaxpr, *sources), strict=True)
    model = graph.model(dict(results))
    try:
        onnx.checker.check_model(model, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise NotImplementedError(f"The policy cannot be expressed in ONNX: {error}") from None
    return model


def _interpret(graph: Graph, closed: Any, *args: Value) -> list[Value]:
    jaxpr, consts = getattr(closed, "jaxpr", closed), getattr(closed, "consts", ())
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*consts, *args], strict=True))

    def read(atom: Atom) -> Value:
        return values[atom] if isinstance(atom, core.Var) else np.asarray(atom.val, atom.aval.dtype)

    for eqn in _needed(jaxpr):
        results = _apply(graph, eqn, list(map(read, eqn.invars)))
        values.update(zip(eqn.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _apply(graph: Graph, eqn: Equation, inputs: list[Value]) -> Sequence[Value]:
    if eqn.primitive.name in _CALLS:
        return _interpret(graph, eqn.params.get("jaxpr") or eqn.params["call_jaxpr"], *inputs)
    if not any(isinstance(x, Tensor) for x in inputs):
        return rules.evaluate(eqn, inputs)
    if not any(var.aval.size for var in eqn.outvars):
        return [np.zeros(var.aval.shape, var.aval.dtype) for var in eqn.outvars]
    names = rules.translate(graph, eqn, inputs)
    return [
        Tensor(x, var.aval.shape, var.aval.dtype) for x, var in zip(names, eqn.outvars, strict=True)
    ]


def _needed(jaxpr: Jaxpr) -> list[Equation]:
    """The equations that lead to a result. A policy computes more than its mode."""
    live, needed = {id(atom) for atom in jaxpr.outvars}, []
    for eqn in reversed(jaxpr.eqns):
        if live & set(map(id, eqn.outvars)):
            live |= set(map(id, eqn.invars))
            needed.append(eqn)
    return needed[::-1]
