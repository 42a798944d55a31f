"""Runs an environment, and reports the first kind of fault that it shows."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from dm_env import StepType, TimeStep, specs

from jaxrl._core import trees
from jaxrl._core.types import Action, EnvLike, PyTree, Spec
from jaxrl.control import Environment
from jaxrl.control.environment import key_from_seed
from jaxrl.spaces.bounds import bounds_of
from jaxrl.testing import leaves

_NUM_STARTS = 64  # enough to see a start that is only sometimes different
_OUTPUTS = ("observation", "reward", "discount")


def check_environment(
    env: EnvLike, *, key: jax.Array | None = None, num_steps: int = 1024, fixed_start: bool = False
) -> None:
    """Raises `AssertionError`, naming the cause and the leaf, if `env` has a usual fault.

    Args:
      env: an `Environment`, or any object with its `reset`, `step`, `action_spec` and
        `observation_spec`.
      key: chooses the starts and the actions. By default they are always the same.
      num_steps: how many steps to take, with random actions. No episode needs to end in them.
      fixed_start: whether every episode is meant to start in the same state.
    """
    for method in ("reset", "step", "action_spec", "observation_spec"):
        if not callable(getattr(env, method, None)):
            raise TypeError(f"{type(env).__name__} is not an environment: it has no `{method}`.")
    if num_steps < 1:
        raise ValueError(f"num_steps must be at least 1, not {num_steps}.")
    start_key, action_key = jax.random.split(jax.random.key(0) if key is None else key)
    keys = jax.random.split(start_key, _NUM_STARTS)
    generator = np.random.default_rng(np.asarray(jax.random.bits(action_key, (2,))))

    subject = _Subject(env)
    subject.check_types(keys[0], subject.random_action(generator))
    subject.check_starts(keys, fixed_start)
    subject.check_steps(keys[0], [subject.random_action(generator) for _ in range(num_steps)])


class _Subject:
    """An environment under test, with its specs and its compiled methods."""

    def __init__(self, env: EnvLike) -> None:
        self.env = env
        with _blaming("A spec cannot be built"):
            self.action_spec = env.action_spec()
            self.specs = {"observation": env.observation_spec(), **_scalar_specs(env)}
        for name, spec in {"action": self.action_spec, **self.specs}.items():
            _report("A spec is malformed", leaves.spec_faults(name, spec))
        self.reset, self.step = _compiled(env, "reset"), _compiled(env, "step")

    def random_action(self, generator: np.random.Generator) -> Action:
        return jax.tree.map(functools.partial(_draw, generator), self.action_spec)

    def check_types(self, key: jax.Array, action: Action) -> None:
        """Everything that tracing shows."""
        with _blaming("`reset` fails under `jit`"):
            start = jax.eval_shape(self.reset, key)
        state, first = _as_result("reset", start)
        for name, spec in self.specs.items():
            _report("A spec is not met", leaves.spec_mismatches(name, spec, getattr(first, name)))

        # The cache of `Environment.reset` would hide whatever is made anew in each trace.
        begin = self.env.begin_episode if isinstance(self.env, Environment) else self.env.reset
        _report(
            "A static field holds an array, which `jit` cannot compare",
            leaves.static_arrays("state", jax.eval_shape(lambda key: begin(key)[0], key)),
            "Make it a leaf or a tuple.",
        )

        one, other = (jax.jit(lambda key: begin(key)[0])(key) for _ in range(2))
        _report(
            "`step` would compile a second time, because from one `reset` to the next",
            leaves.structure_changes("state", one, other),
            "A static field must compare equal by value, which a new closure does not.",
        )
        _report(
            "One key gives another start each time that `reset` is traced",
            leaves.value_changes("state", one, other),
            "`jit` would freeze such a value. Draw it with `jax.random`, not with NumPy.",
        )

        with _blaming(f"`step` fails under `jit`, given the action spec {self.action_spec}"):
            result = jax.eval_shape(self.step, state, action)
        pairs = zip(("state", "timestep"), start, _as_result("step", result), strict=True)
        for name, old, new in pairs:
            _report(
                f"The structure of the {name} differs between `reset` and `step`",
                leaves.structure_changes(name, old, new),
                "`scan` would refuse it, and `jit` would compile a second time.",
            )
            _report(
                f"The types of the {name} differ between `reset` and `step`",
                leaves.type_changes(name, old, new),
                "`jit` would compile a second time. Give each leaf a fixed shape and a `dtype`.",
            )

        def both(key: jax.Array) -> PyTree:
            return self.step(self.reset(key)[0], action)

        with _blaming("The environment fails under `vmap`"):
            jax.eval_shape(jax.vmap(both), jax.random.split(key))

    def check_starts(self, keys: jax.Array, fixed_start: bool) -> None:
        starts = []
        for key in keys:
            state, first = self.reset(key)
            self._check_values("after `reset`", state, first, is_start=True, origin=(key,))
            drawn = (x for x in jax.tree.leaves((state, first)) if not leaves.is_key(x))
            starts.append(np.concatenate([np.asarray(x).ravel() for x in drawn], dtype=float))
        if not fixed_start and all(np.array_equal(x, starts[0], equal_nan=True) for x in starts):
            raise AssertionError(
                f"`reset` ignores its key: {len(keys)} keys gave the same observation, and the "
                "same state apart from its keys. Draw the start with `jax.random` from that key, "
                "or pass `fixed_start=True` if it is meant to be fixed."
            )

    def check_steps(self, key: jax.Array, actions: Iterable[Action]) -> None:
        state, timestep = self.reset(key)
        for number, action in enumerate(actions, 1):
            before, ended = state, int(timestep.step_type) == StepType.LAST
            state, timestep = self.step(before, action)
            self._check_values(f"at step {number}", state, timestep, ended, (before, action))

    def _check_values(
        self,
        when: str,
        state: PyTree,
        timestep: TimeStep,
        is_start: bool,
        origin: tuple[PyTree, ...],
    ) -> None:
        """`origin` is the arguments of the `reset` or `step` that gave `state` and `timestep`."""
        timestep = jax.device_get(timestep)
        outputs = {name: getattr(timestep, name) for name in _OUTPUTS}
        if np.any(getattr(state, "diverged", False)):
            _report(f"The episode diverges {when}", _causes(self.env, is_start, origin))
        _report(f"An output is not finite {when}", _non_finite(outputs))

        allowed = [StepType.FIRST] if is_start else [StepType.MID, StepType.LAST]
        if timestep.step_type not in allowed:
            raise AssertionError(
                f"timestep.step_type is {timestep.step_type} {when}, but must be "
                f"{' or '.join(f'{kind.name} ({kind.value})' for kind in allowed)}. "
                "FIRST comes from `reset` and from the step after LAST, and only then."
            )
        for name in ("observation",) if is_start else _OUTPUTS:
            faults = leaves.out_of_bounds(name, self.specs[name], outputs[name])
            _report(f"A spec is not met {when}", faults)


def _causes(env: EnvLike, is_start: bool, origin: tuple[PyTree, ...]) -> list[str]:
    """Why an episode diverged, from the values that `Environment` masks."""
    if not isinstance(env, Environment):
        return ["state.diverged is set"]
    if is_start:
        key = origin[0] if len(origin) == 1 else key_from_seed(origin[0].next_seed)
        before, (state, observation) = env, jax.jit(env.begin_episode)(key)
        outputs = {"observation": observation}
    else:
        before = origin[0].replace(next_start=None)
        state, timestep = jax.jit(env.advance)(before, origin[1])
        outputs = {name: getattr(timestep, name) for name in _OUTPUTS}

    # A parameter may be infinite by design.
    old, new = ({"state.physics": x.physics, "state.task": x.task} for x in (before, state))
    known = _non_finite(trees.as_arrays(old))
    causes = _non_finite(outputs) + [cause for cause in _non_finite(new) if cause not in known]
    if np.any(state.physics.check_divergence()):
        causes.append("state.physics.check_divergence() is true")
    return causes or ["the discount from `get_termination` is NaN or infinite"]


def _non_finite(parts: dict[str, PyTree]) -> list[str]:
    places = (place for name, tree in parts.items() for place in leaves.non_finite(name, tree))
    return [f"{place} is NaN or infinite" for place in places]


def _compiled(env: EnvLike, method: str) -> Callable[..., PyTree]:
    """A method under `jit`. If `env` is a pytree of arrays, they are traced, as in `rollout`."""
    if all(
        isinstance(x, jax.Array | np.ndarray | np.generic | int | float)
        for x in jax.tree.leaves(env)
    ):
        return functools.partial(jax.jit(lambda env, *args: getattr(env, method)(*args)), env)
    return jax.jit(lambda *args: getattr(env, method)(*args))


def _scalar_specs(env: EnvLike) -> dict[str, Spec]:
    """Those in `step_spec()` if that is a `TimeStep`, and otherwise dm_env's defaults."""
    found = {"reward": specs.Array((), float), "discount": specs.BoundedArray((), float, 0, 1)}
    with contextlib.suppress(NotImplementedError):
        if hasattr(env, "step_spec") and isinstance(given := env.step_spec(), TimeStep):
            found |= {name: spec for name in found if (spec := getattr(given, name)) is not None}
    return found


def _draw(generator: np.random.Generator, spec: specs.Array) -> np.ndarray:
    """An action within the bounds and now and then on one, or of size 1 where there are none."""
    low, high = (bound.astype(float) for bound in bounds_of(spec))
    if not isinstance(spec, specs.BoundedArray):
        low, high = np.maximum(low, -1), np.minimum(high, 1)
    low = np.where(np.isfinite(low), low, np.minimum(high, 0) - 1)
    high = np.where(np.isfinite(high), high, np.maximum(low, 0) + 1)
    fraction = np.clip(generator.uniform(-0.1, 1.1, spec.shape), 0, 1)
    value = np.clip(low * (1 - fraction) + high * fraction, low, high)
    value = value if jnp.issubdtype(spec.dtype, jnp.floating) else np.rint(value)
    return np.asarray(value, jax.dtypes.canonicalize_dtype(spec.dtype))


def _as_result(method: str, result: object) -> tuple[PyTree, TimeStep]:
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], TimeStep)):
        raise AssertionError(f"`{method}` must return (state, dm_env.TimeStep), not {result}.")
    return result


def _report(summary: str, faults: Iterable[str], advice: str = "") -> None:
    if found := list(faults):
        raise AssertionError(f"{summary}: {'; '.join(found)}. {advice}".strip())


@contextlib.contextmanager
def _blaming(summary: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise AssertionError(f"{summary}. {type(error).__name__}: {error}") from error
