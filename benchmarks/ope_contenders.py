"""Estimators under one interface: set one up, and get a function that runs it and counts rows.

All get the same logs, policy and Q model, and evaluate those models inside the timed run. Each
keeps its estimate in `value`, so that a benchmark can check that they agree.
"""

from __future__ import annotations

import contextlib
import functools
import io
import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from dm_env import specs

from benchmarks.contenders import Run

GAMMA, OBSERVATION_SIZE, NUM_ACTIONS = 0.99, 8, 4
FQE_UPDATES = 1000

Layers = list[np.ndarray]


def make_logs(rows: int) -> dict[str, np.ndarray]:
    """Episodes of 50 to 150 steps by a uniform policy, in order, with increasing ids."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(50, 151, rows // 50)
    ids = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)[:rows]
    return {
        "obs": rng.standard_normal((rows, OBSERVATION_SIZE), np.float32),
        "actions": rng.integers(0, NUM_ACTIONS, rows, np.int32),
        "rewards": rng.random(rows, np.float32),
        "action_prob": np.full(rows, 1 / NUM_ACTIONS, np.float32),
        "eps_id": ids,
        "t": (np.arange(rows) - (lengths.cumsum() - lengths)[ids]).astype(np.int32),
        "terminateds": ids != np.roll(ids, -1),
    }


def make_models(hidden: tuple[int, ...]) -> tuple[Layers, Layers]:
    """The policy's layers, and the Q model's. Both give a number for each action."""
    rng, sizes = np.random.default_rng(1), (OBSERVATION_SIZE, *hidden, NUM_ACTIONS)
    policy, q = (
        [
            rng.standard_normal(shape, np.float32) / shape[0] ** 0.5
            for shape in itertools.pairwise(sizes)
        ]
        for _ in range(2)
    )
    return [*policy[:-1], 0.05 * policy[-1]], q


def forward(layers: Any, x: Any, tanh: Callable[[Any], Any] = np.tanh) -> Any:
    for layer in layers[:-1]:
        x = tanh(x @ layer)
    return x @ layers[-1]


def log_softmax(logits: np.ndarray) -> np.ndarray:
    logits = np.ascontiguousarray(logits.T)  # NumPy is slow to reduce a short last axis
    shifted = logits - logits.max(axis=0)
    return (shifted - np.log(np.exp(shifted).sum(axis=0))).T


class Jaxrl:
    """`estimate`, with all its checks. With `interval`, also 1,000 resamples."""

    def __init__(
        self,
        method: str,
        rows: int,
        hidden: tuple[int, ...],
        interval: bool = False,
        shuffled: bool = False,
    ) -> None:
        import jax
        import jax.numpy as jnp
        from flax import struct

        import jaxrl

        class Policy(jaxrl.Policy):
            layers: Any

            def distribution(self, observation: Any) -> Any:
                return jaxrl.distributions.Categorical(forward(self.layers, observation, jnp.tanh))

        class Model(struct.PyTreeNode):
            layers: Any

            def q(self, observation: Any, action: Any, steps_left: Any) -> Any:
                return forward(self.layers, observation, jnp.tanh)[action]

        policy, q = jax.device_put(make_models(hidden))
        kind, arguments = {
            "IS": (jaxrl.ope.ImportanceSampling, ()),
            "WIS": (jaxrl.ope.WeightedImportanceSampling, ()),
            "DR": (jaxrl.ope.DoublyRobust, (Model(q),)),
        }[method]
        self.estimator = kind(Policy(policy), GAMMA, *arguments, num_resamples=1000 * interval)
        self.batch = jaxrl.SampleBatch(make_logs(rows))
        if shuffled:
            self.batch = self.batch.shuffle(jax.random.key(0))
        compiled = jax.jit(kind.estimate).lower(self.estimator, self.batch).compile()
        plan = compiled.memory_analysis()
        self.buffer_bytes = plan.temp_size_in_bytes + plan.argument_size_in_bytes
        self()

    def __call__(self) -> int:
        self.value = float(self.estimator.estimate(self.batch)["v_target"])
        return self.batch.count


class Numpy:
    """Whole-array code with no Python loop, no checks and no interval, for rows in order."""

    def __init__(self, method: str, rows: int, hidden: tuple[int, ...]) -> None:
        self.method, self.logs, self.models = method, make_logs(rows), make_models(hidden)

    def __call__(self) -> int:
        logs, (policy, q) = self.logs, self.models
        t, actions = logs["t"], logs["actions"][:, None]
        firsts = np.flatnonzero(t == 0)
        lengths = np.diff(firsts, append=len(t))
        log_probs = log_softmax(forward(policy, logs["obs"]))
        log_ratios = np.take_along_axis(log_probs, actions, 1)[:, 0] - np.log(logs["action_prob"])
        totals = np.cumsum(log_ratios, dtype=float)
        weights = np.exp(totals - np.repeat(totals[firsts] - log_ratios[firsts], lengths))
        discounts, terms = (GAMMA ** np.arange(lengths.max()))[t], logs["rewards"]
        starts = np.zeros(len(firsts))
        if self.method == "WIS":
            ended = np.bincount(lengths, weights[firsts + lengths - 1]).cumsum()[:-1]
            weights /= ((np.bincount(t, weights) + ended) / len(firsts))[t]
        elif self.method == "DR":
            q_values = forward(q, logs["obs"])
            values = np.einsum("ij,ij->i", np.exp(log_probs), q_values)
            following = np.roll(np.where(t == 0, 0, values), -1)
            terms = terms + GAMMA * following - np.take_along_axis(q_values, actions, 1)[:, 0]
            starts = values[firsts]
        targets = starts + np.add.reduceat(discounts * weights * terms, firsts)
        returns = np.add.reduceat(discounts * logs["rewards"], firsts)
        self.value, self.others = targets.mean(), (targets.std(), returns.mean(), returns.std())
        return len(t)


class Rllib:
    """RLlib's estimators, with the models in NumPy: on one episode, that is faster than PyTorch."""

    def __init__(self, method: str, rows: int, hidden: tuple[int, ...]) -> None:
        from ray.rllib.offline import estimators
        from ray.rllib.policy.sample_batch import SampleBatch

        layers, q = make_models(hidden)

        def pick(values: np.ndarray, actions: np.ndarray) -> np.ndarray:
            return values[np.arange(len(actions)), actions]

        class Policy:
            def __init__(self) -> None:
                self.config: dict[str, Any] = {}

            def compute_log_likelihoods(self, actions: Any, obs_batch: Any, **_: Any) -> Any:
                return pick(log_softmax(forward(layers, obs_batch)), actions)

        class Model:
            def __init__(self, **_: Any) -> None:
                pass

            def estimate_q(self, episode: Any) -> np.ndarray:
                return pick(forward(q, episode["obs"]), episode["actions"])

            def estimate_v(self, episode: Any) -> np.ndarray:
                chances = np.exp(log_softmax(forward(layers, episode["obs"])))
                return np.einsum("ij,ij->i", chances, forward(q, episode["obs"]))

        kind, options = {
            "IS": (estimators.ImportanceSampling, {}),
            "WIS": (estimators.WeightedImportanceSampling, {}),
            "DR": (estimators.DoublyRobust, {"q_model_config": {"type": Model}}),
        }[method]
        self.estimator, self.batch = kind(Policy(), GAMMA, **options), SampleBatch(make_logs(rows))

    def __call__(self) -> int:
        self.value = float(self.estimator.estimate(self.batch)["v_target"])
        return self.batch.count


def _continuous_logs(rows: int) -> dict[str, np.ndarray]:
    actions = np.random.default_rng(2).uniform(-1, 1, (rows, NUM_ACTIONS)).astype(np.float32)
    return make_logs(rows) | {"actions": actions}


def compare(policies: int, rows: int, estimators: list[str] | None) -> tuple[float, float]:
    """The seconds, and those of CPU, that `compare` takes on networks with continuous actions."""
    import jax

    import jaxrl

    logs = _continuous_logs(rows) | {"action_prob": np.full(rows, 0.5**NUM_ACTIONS, np.float32)}
    spec = specs.BoundedArray((NUM_ACTIONS,), np.float32, -1, 1)
    create = functools.partial(jaxrl.MLPPolicy.create, logs["obs"][0], spec)
    candidates = {str(i): create(jax.random.key(i)) for i in range(policies)}
    start, used = time.perf_counter(), time.process_time()
    jaxrl.ope.compare(jaxrl.SampleBatch(logs), candidates, GAMMA, estimators)
    return time.perf_counter() - start, time.process_time() - used


def jaxrl_fqe(rows: int, hidden: tuple[int, ...], batch_size: int) -> Run:
    """A whole `train`, with its checks and diagnostics. It counts updates."""
    import jax

    import jaxrl

    batch = jaxrl.SampleBatch(_continuous_logs(rows))
    spec = specs.BoundedArray((NUM_ACTIONS,), np.float32, -1, 1)
    policy = jaxrl.MLPPolicy.create(batch["obs"][0], spec, jax.random.key(0), hidden)
    model = jaxrl.ope.FittedQ(
        hidden_sizes=hidden, batch_size=batch_size, num_updates=FQE_UPDATES, num_folds=1
    )

    def run() -> int:
        jax.block_until_ready(jaxrl.ope.DirectMethod(policy, GAMMA, model).train(batch))
        return FQE_UPDATES

    run()
    return run


def d3rlpy_fqe(rows: int, hidden: tuple[int, ...], batch_size: int) -> Run:
    """`FQE.fit`, with no progress bar and no files. It counts updates."""
    quiet = contextlib.redirect_stdout(io.StringIO())
    with quiet, contextlib.redirect_stderr(io.StringIO()):
        import d3rlpy

        logs = _continuous_logs(rows)
        data = d3rlpy.dataset.MDPDataset(
            logs["obs"], logs["actions"], logs["rewards"], logs["terminateds"]
        )
        encoder = d3rlpy.models.VectorEncoderFactory
        policy = d3rlpy.algos.DDPGConfig(actor_encoder_factory=encoder(hidden, "tanh")).create()
        policy.build_with_dataset(data)
        network = encoder(hidden, "swish", use_layer_norm=True)
        config = d3rlpy.ope.FQEConfig(encoder_factory=network, batch_size=batch_size, gamma=GAMMA)
        fqe = d3rlpy.ope.FQE(policy, config)

    def run() -> int:
        with quiet:
            silent = d3rlpy.logging.NoopAdapterFactory()
            fqe.fit(data, FQE_UPDATES, FQE_UPDATES, logger_adapter=silent, show_progress=False)
        return FQE_UPDATES

    run()
    return run
