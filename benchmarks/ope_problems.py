"""Problems whose values have a closed form. A seed decides each one's tables and dynamics."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxrl
from jaxrl.distributions import Categorical, Normal

GAMMA, ROWS = 0.95, 8000

Columns = dict[str, np.ndarray]


class Problem(NamedTuple):
    simulate: Callable[[np.random.Generator], Columns]  # `ROWS` rows, so that logs share a compile
    targets: dict[str, tuple[jaxrl.Policy, float]]  # with their values
    is_covered: bool = True  # whether the logs can take every action that the targets do


class Table(jaxrl.Policy):
    chances: jax.Array  # [states, actions]

    def distribution(self, observation: jax.Array) -> Categorical:
        return Categorical(jnp.log(jnp.asarray(self.chances)[observation]))


class Linear(jaxrl.Policy):
    gain: float
    noise: float

    def distribution(self, observation: jax.Array) -> Normal:
        return Normal(self.gain * observation, self.noise)


@dataclasses.dataclass
class _Tabular:
    """Rewards are 0 or 1. Any state may be the first."""

    moves: np.ndarray  # [states, actions, states]
    wins: np.ndarray  # [states, actions]: the chance of a reward
    stops: np.ndarray  # [states, actions]: the chance of terminating
    horizon: int

    def value(self, chances: np.ndarray) -> float:
        v = np.zeros(len(chances))
        for _ in range(self.horizon):
            v = np.sum(chances * (self.wins + GAMMA * (1 - self.stops) * (self.moves @ v)), axis=1)
        return float(v.mean())

    def simulate(self, chances: np.ndarray, cut: float, rng: np.random.Generator) -> Columns:
        """The share `cut` of the episodes is truncated at a random step."""

        def draw(rows: np.ndarray) -> np.ndarray:
            return np.argmax(rng.random((ROWS, 1)) < rows.cumsum(axis=1), axis=1)

        state, steps = rng.integers(0, len(chances), ROWS), []
        limit = np.where(rng.random(ROWS) < cut, rng.integers(0, self.horizon, ROWS), self.horizon)
        is_running = np.ones(ROWS, bool)
        for t in range(self.horizon):
            action = draw(chances[state])
            stops = rng.random(ROWS) < self.stops[state, action]
            row = {"obs": state, "actions": action, "action_prob": chances[state, action]}
            row |= {"rewards": 1.0 * (rng.random(ROWS) < self.wins[state, action])}
            row |= {"terminateds": stops, "truncateds": ~stops & (t == limit)}
            steps.append((row | {"eps_id": np.arange(ROWS), "t": np.full(ROWS, t)}, is_running))
            is_running = is_running & ~stops & (t < limit)
            state = draw(self.moves[state, action])
        columns, kept = jax.tree.map(lambda *x: np.stack(x, axis=1), *steps)
        return {name: x[kept][:ROWS] for name, x in columns.items()}

    def problem(
        self, logged: np.ndarray, targets: dict[str, np.ndarray], cut: float = 0
    ) -> Problem:
        valued = {name: (Table(x), self.value(x)) for name, x in targets.items()}
        return Problem(functools.partial(self.simulate, logged, cut), valued, bool(logged.all()))


def problems(seed: int) -> dict[str, Problem]:
    rng = np.random.default_rng(seed)

    def tabular(states: int, actions: int, horizon: int, mean: float, stop: float) -> _Tabular:
        moves, size = rng.dirichlet(np.ones(states) / 2, (states, actions)), (states, actions)
        return _Tabular(moves, 2 * mean * rng.random(size), 2 * stop * rng.random(size), horizon)

    def towards(logged: np.ndarray, world: _Tabular, **shares: float) -> dict[str, np.ndarray]:
        """Policies that take the best-paid action for a share of the time."""
        greedy = np.eye(logged.shape[1])[world.wins.argmax(axis=1)]
        return {name: (1 - x) * logged + x * greedy for name, x in shares.items()}

    walk, logged = tabular(5, 3, 8, 0.5, 0.1), rng.dirichlet(np.full(3, 8), 5)
    steps = towards(logged, walk, near=0.1, apart=0.3, far=0.6, greedy=1)
    long = tabular(5, 3, 80, 0.5, 0)
    clicks, shown = tabular(2, 20, 1, 0.005, 0), rng.dirichlet(np.full(20, 4), 2)
    menu, even = tabular(3, 8, 1, 0.5, 0), np.full((3, 8), 1 / 8)
    partial = (menu.wins < menu.wins.max(axis=1, keepdims=True)) / 7  # never the best action
    fixed = np.eye(3)[rng.integers(0, 3, 5)]
    return {
        "tabular, 8 steps": walk.problem(logged, steps),
        "half cut off": walk.problem(logged, towards(logged, walk, near=0.1, far=0.6), cut=0.5),
        "tabular, 80 steps": long.problem(logged, towards(logged, long, near=0.05, far=0.5)),
        "linear, 10 steps": _linear(rng),
        "rare rewards": clicks.problem(shown, towards(shown, clicks, near=0.05, greedy=1)),
        "untried actions": menu.problem(
            partial, towards(partial, menu, seldom=0.03, often=0.5) | {"uniform": even}
        ),
        "deterministic logs": walk.problem(
            fixed, {"noisy": 0.9 * fixed + 0.1 / 3, "other": logged}
        ),
    }


def _linear(rng: np.random.Generator) -> Problem:
    """x' = drift x + a + noise, and the reward is exp(-x^2 / 2), whose mean is known."""
    drift, horizon, logged = rng.uniform(0.8, 1), 10, Linear(-0.3, 0.6)

    def simulate(rng: np.random.Generator) -> Columns:
        x, steps = rng.normal(size=(ROWS // horizon, 1)), []
        for t in range(horizon):
            noise = rng.normal(size=x.shape)
            action, logp = logged.gain * x + logged.noise * noise, -(noise[:, 0] ** 2) / 2
            row = {"obs": x, "actions": action, "rewards": np.exp(-(x[:, 0] ** 2) / 2)}
            row["action_logp"] = logp - np.log(logged.noise * np.sqrt(2 * np.pi))
            steps.append(row | {"t": np.full(len(x), t)})
            x = drift * x + action + rng.normal(0, 0.2, x.shape)
        columns = jax.tree.map(lambda *x: np.stack(x, axis=1), *steps)
        return {name: x.reshape(ROWS, *x.shape[2:]) for name, x in columns.items()}

    def value(policy: Linear) -> float:
        variance, total = 1.0, 0.0
        for t in range(horizon):
            total += GAMMA**t / np.sqrt(1 + variance)
            variance = (drift + policy.gain) ** 2 * variance + policy.noise**2 + 0.2**2
        return total

    targets = {"near": Linear(-0.38, 0.58), "apart": Linear(-0.5, 0.5), "far": Linear(-0.9, 0.2)}
    targets["wilder"] = Linear(-0.1, 0.9)
    return Problem(simulate, {name: (x, value(x)) for name, x in targets.items()})
