"""Names for values that Python's types cannot describe, such as trees of arrays."""

import os
from typing import Any, TypeAlias, TypeVar

import jax

PyTree: TypeAlias = Any
"""Arrays, in any containers that JAX knows."""

Observation: TypeAlias = PyTree
"""What an agent sees at one step, or at many with leading axes."""

Action: TypeAlias = PyTree
"""What an agent does at one step, or at many with leading axes. Usually one array."""

Memory: TypeAlias = PyTree
"""What a recurrent network keeps between the steps of an episode. Any other keeps None."""

Params: TypeAlias = PyTree
"""A network's weights."""

Spec: TypeAlias = Any
"""A `dm_env` spec, or a pytree of them."""

Json: TypeAlias = Any
"""What `json.loads` gives."""

Array: TypeAlias = Any
"""A NumPy or JAX array, in code that returns the kind that it is given."""

Cells: TypeAlias = Any
"""One column of a user's table: a list, or an array of NumPy, pandas or Arrow."""

Tabular: TypeAlias = Any
"""A user's rows: an array, a dict of arrays, a DataFrame or an Arrow table."""

EnvLike: TypeAlias = Any
"""An `Environment`, or any object with its `reset`, `step` and specs."""

AnyPhysics: TypeAlias = Any
"""The subclass of `Physics` that a task was written for."""

AnyTask: TypeAlias = Any
"""The subclass of `Task` that an environment was built with."""

AgentId: TypeAlias = Any
"""An agent's name or number."""

Preprocessor: TypeAlias = Any
"""One of `jaxrl.preprocessors`, a list of them, None or, in a predictor, a function."""

Static: TypeAlias = Any
"""The part of a pytree node that is not its children."""

# JAX's own classes for these differ between its versions, and their types leave out shapes.
Jaxpr: TypeAlias = Any
Equation: TypeAlias = Any
Atom: TypeAlias = Any

KeyPath: TypeAlias = tuple[Any, ...]
Flattened: TypeAlias = tuple[
    list[tuple[jax.tree_util.GetAttrKey | jax.tree_util.DictKey, PyTree]], Static
]
Tree = TypeVar("Tree")
StrPath: TypeAlias = str | os.PathLike[str]
