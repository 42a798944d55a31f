"""Names for values that Python's types cannot describe, such as trees of arrays."""

from __future__ import annotations

import os
from typing import Any, TypeAlias

PyTree: TypeAlias = Any
"""Arrays, in any containers that JAX knows."""

Observation: TypeAlias = PyTree
"""What an agent sees at one step, or at many with leading axes."""

Action: TypeAlias = PyTree
"""What an agent does at one step, or at many with leading axes. Usually one array."""

Params: TypeAlias = PyTree
"""A network's weights."""

Spec: TypeAlias = Any
"""A `dm_env` spec, or a pytree of them."""

Json: TypeAlias = Any
"""What `json.loads` gives."""

StrPath: TypeAlias = str | os.PathLike[str]
