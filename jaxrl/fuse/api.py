"""The two ways to make a kernel of a function over pytrees."""

import dataclasses
import functools
import json
import logging
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from jaxrl._core.types import PyTree
from jaxrl.fuse import cache, survey
from jaxrl.fuse.call import run
from jaxrl.fuse.graph import UnsupportedError
from jaxrl.fuse.program import Program, Types, in_isolation

Result = TypeVar("Result")

_LOG = logging.getLogger("jaxrl")


def fuse(function: Callable[..., Result], key: object = None) -> Callable[..., Result]:
    """`function` as a kernel, simplified by the rules of real numbers. So are its derivatives.

    The arguments and results are pytrees of arrays for one example. Batch it with `jax.vmap`.
    Tracing raises `UnsupportedError` if the function cannot be compiled.

    The `repr` of `key` must stand for everything that decides the results besides the arguments.
    Given one, `function` must return a dict of arrays, and is not called while the cache is warm.
    """

    @functools.cache
    def specialise(tree: PyTree, types: Types, x64: bool) -> tuple[Program, PyTree]:
        if key is None:
            return _traced(function, tree, types, encloses=False)
        return _recalled(function, tree, types, cache.digest(key, str(tree), _plain(types), x64))

    def fused(*args: PyTree) -> Result:
        arrays, tree, types = _flatten(args)
        program, result_tree = specialise(tree, types, jax.enable_x64.value)
        return result_tree.unflatten(run(program, *arrays))

    return fused


def enclose(function: Callable[..., Result], *args: PyTree) -> Result:
    """`function(*args)`, as one kernel with the fused functions that it calls.

    If the code around those is unsupported or large, it is left to XLA. Derivatives always are.
    Results that come in the same order as the arguments may overwrite them in place.
    """
    arrays, tree, _ = _flatten(_unwrap_keys(args))
    types = tuple(jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type) for x in arrays)
    try:
        program, result_tree = _traced(
            lambda *xs: _unwrap_keys(function(*_wrap_keys(xs))), tree, types, encloses=True
        )
    except UnsupportedError as error:
        _LOG.info("XLA will run the code around a kernel, because %s.", error)
        return function(*args)
    return _wrap_keys(result_tree.unflatten(run(program, *arrays)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class _RawKey:
    """A random key as the plain integers that a kernel can take."""

    words: jax.Array
    kind: Any = dataclasses.field(metadata={"static": True})


def _unwrap_keys(tree: PyTree) -> PyTree:
    def unwrap(x: PyTree) -> PyTree:
        is_key = jnp.issubdtype(jax.typeof(x).dtype, jax.dtypes.prng_key)
        return _RawKey(jax.random.key_data(x), jax.random.key_impl(x)) if is_key else x

    return jax.tree.map(unwrap, tree)


def _wrap_keys(tree: PyTree) -> PyTree:
    def wrap(x: PyTree) -> PyTree:
        return jax.random.wrap_key_data(x.words, impl=x.kind) if isinstance(x, _RawKey) else x

    return jax.tree.map(wrap, tree, is_leaf=lambda x: isinstance(x, _RawKey))


def _flatten(args: PyTree) -> tuple[list[jax.Array], PyTree, Types]:
    leaves, tree = jax.tree.flatten(args)
    arrays = [jnp.asarray(leaf) for leaf in leaves]
    return arrays, tree, _types(arrays)


def _types(values: Any) -> Types:
    return tuple(jax.ShapeDtypeStruct(value.shape, value.dtype) for value in values)


def _plain(types: Types) -> list[tuple[tuple[int, ...], str]]:
    return [(kind.shape, str(kind.dtype)) for kind in types]


def _traced(
    function: Callable[..., PyTree], tree: PyTree, types: Types, *, encloses: bool
) -> tuple[Program, PyTree]:
    closed, results = jax.make_jaxpr(function, return_shape=True)(*tree.unflatten(types))
    if any(isinstance(const, jax.core.Tracer) for const in closed.consts):
        raise UnsupportedError("a function that closes over a traced value is not supported")
    outputs = _types(closed.out_avals)
    program = Program(core.jaxpr_as_fun(closed), types, outputs, encloses=encloses)
    survey.check(program.jaxpr)
    if encloses:
        survey.check_is_small(program.jaxpr)
    return program, jax.tree.structure(results)


def _recalled(
    function: Callable[..., PyTree], tree: PyTree, types: Types, key: str
) -> tuple[Program, PyTree]:
    """A program whose results' types come from the cache, if it has been checked before."""
    x64 = jax.enable_x64.value
    traced = functools.cache(
        lambda: in_isolation(x64, lambda: _traced(function, tree, types, encloses=False))
    )

    def describe() -> bytes:
        program, result_tree = traced()
        return json.dumps(result_tree.unflatten(_plain(program.outputs))).encode()

    described = json.loads(cache.fetch(cache.digest(key, "types"), describe))
    outputs, result_tree = jax.tree.flatten(
        {name: jax.ShapeDtypeStruct(shape, np.dtype(x)) for name, (shape, x) in described.items()}
    )
    return Program(lambda *xs: traced()[0].function(*xs), types, tuple(outputs), key), result_tree
