"""Writes a predictor as an ONNX model, with its preprocessor."""

import collections
import functools
import importlib.util
import json
import math
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxrl._core import files, trees
from jaxrl._core.types import PyTree, StrPath
from jaxrl.control import wrapper_specs
from jaxrl.inputs import columns as named
from jaxrl.inputs.columns import VECTOR, Column, Columns
from jaxrl.inputs.signature import Signature
from jaxrl.policies import base
from jaxrl.policies.layout import named_leaves
from jaxrl.preprocessors import SelectColumns, chains
from jaxrl.preprocessors.chains import Step
from jaxrl.serving.pipeline import Pipeline
from jaxrl.tables import headers


def write(pipeline: Pipeline, path: StrPath, overwrite: bool) -> list[str]:
    path, steps = Path(path).expanduser(), chains.steps_of(pipeline.preprocessor)
    if importlib.util.find_spec("onnx") is None:
        raise ModuleNotFoundError("Exporting needs ONNX. Install it with: pip install onnx")
    if path.is_file() and not overwrite:
        raise FileExistsError(f"{path} exists. Pass overwrite=True to replace it.")
    if (signature := pipeline.signature) is None:
        raise ValueError("To export this policy, give the predictor an `env`, for its shapes.")
    from jaxrl.serving import onnx

    features, unread = (
        _features(pipeline, signature, steps) if steps else (signature.features(), {})
    )
    is_whole = not steps and len(signature.parts) == 1
    example = signature.zeros(1)[0][0] if is_whole else jnp.zeros(len(features))

    def mode(inputs: dict[str, PyTree]) -> dict[str, PyTree]:
        row = inputs["obs"]
        columns = {VECTOR: Column(lambda: row[None])}
        if steps:
            columns = {x: Column(row[None, i].copy) for i, x in enumerate(features)} | unread
        observation = jax.tree.map(lambda x: x[0], pipeline.observe(columns, signature))
        memory, distribution = base.step(pipeline.policy, inputs["memory"], observation)
        return collections.OrderedDict(action=distribution.mode(), next_memory=memory)

    initial = trees.as_arrays(pipeline.policy.initial_memory())
    model = onnx.convert(mode, collections.OrderedDict(obs=example, memory=initial))
    if starts := {k: x.tolist() for k, x in named_leaves({"memory": initial}).items()}:
        model.metadata_props.add(key="initial_memory", value=json.dumps(starts))
    model.metadata_props.add(key="features", value=json.dumps(features))
    repeat = wrapper_specs.action_repeat(pipeline.policy.wrappers)
    model.metadata_props.add(key="action_repeat", value=str(repeat))
    with files.drafting(path, overwrite) as draft:
        draft.write_bytes(model.SerializeToString())
    return features


def _features(
    pipeline: Pipeline, signature: Signature, steps: list[Step]
) -> tuple[list[str], Columns]:
    """The columns, of one number each, that the preprocessor reads, and those it only names."""
    selection = next((step for step in steps if isinstance(step, SelectColumns)), None)
    earlier: list[Any] = steps[: steps.index(selection)] if selection else steps
    means = {k: x for step in earlier if isinstance(step.mean, dict) for k, x in step.mean.items()}
    standardised = [cell for k, x in means.items() for cell in headers.cell_names(k, np.shape(x))]
    if selection:
        offered = _selected(selection, signature)
    else:
        offered = signature.features()
        if not signature.is_named and not all(named.find(x, tuple(offered)) for x in means):
            raise ValueError(
                "The policy takes columns in a table's order, which a model cannot know. To export "
                "it, add SelectColumns to the preprocessor."
            )
    # A column that only Standardize knows may be the policy's too, under another spelling.
    known = {headers.plain(name).removeprefix("obs/"): name for name in standardised}
    offered = [known.get(headers.plain(name), name) for name in offered]
    offered += [name for name in means if not named.find(name, tuple(offered))]

    used = set()

    def read(name: str) -> np.ndarray:
        used.add(name)
        return np.zeros(1)

    trial = {name: Column(functools.partial(read, name)) for name in offered}
    try:
        pipeline.observe(trial, signature)
    except ValueError as error:
        raise ValueError(
            f"To export a preprocessor, each column that it lists must be one number. {error}"
        ) from None
    return [x for x in trial if x in used], {k: x for k, x in trial.items() if k not in used}


def _selected(selection: SelectColumns, signature: Signature) -> list[str]:
    shapes = {part.name: part.shape or () for part in signature.parts}
    if isinstance(selection.columns, list):
        if len(selection.columns) == signature.size:
            return selection.columns
        if len(selection.columns) == 1:
            return _cells(selection.columns[0], (signature.size or 0,))
        return [cell for name in selection.columns for cell in _cells(name, shapes.get(name, ()))]
    return [
        cell
        for name, source in selection.columns.items()
        for cell in (source if isinstance(source, list) else _cells(source, shapes.get(name, ())))
    ]


def _cells(name: str, shape: tuple[int, ...]) -> list[str]:
    return headers.cell_names(name, shape) if math.prod(shape) > 1 else [name]
