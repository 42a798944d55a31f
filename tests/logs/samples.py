"""Small logs, and writers of other tools' formats that use none of jaxrl's code."""

import base64
import json
import pickle

import jax
import lz4.frame
import numpy as np


def log(lengths=(3, 1, 5), seed=0, first_id=10):
    rng, rows = np.random.default_rng(seed), sum(lengths)
    t = np.concatenate([np.arange(length) for length in lengths])
    prob = rng.uniform(0.2, 0.8, rows)
    return {
        "obs": rng.normal(size=(rows, 2)).astype(np.float32),
        "actions": rng.integers(0, 2, rows),
        "rewards": rng.normal(size=rows),
        "action_prob": prob,
        "action_logp": np.log(prob),
        "eps_id": np.repeat(first_id + np.arange(len(lengths)), lengths),
        "t": t,
        "terminateds": np.roll(t == 0, -1),
        "truncateds": np.zeros(rows, bool),
    }


def without(columns, *names):
    return {name: column for name, column in columns.items() if name not in names}


def take(columns, rows):
    return jax.tree.map(lambda x: x[rows], columns)


def as_lists(columns):
    return jax.tree.map(
        lambda x: x.tolist() if isinstance(x, np.ndarray | np.generic) else x, columns
    )


def pack(value, protocol=5, **options):
    frame = lz4.frame.compress(pickle.dumps(value, protocol), **options)
    return base64.b64encode(frame).decode()


def batch_line(columns):
    return json.dumps({"type": "SampleBatch", **as_lists(columns)})


def write_lines(path, *lines):
    texts = (line if isinstance(line, str) else batch_line(line) for line in lines)
    path.write_text("".join(f"{text}\n" for text in texts))
    return path


def csv_text(columns):
    flat = {}
    for name, x in columns.items():
        flat |= {name: x} if x.ndim == 1 else {f"{name}_{i}": part for i, part in enumerate(x.T)}
    rows = zip(*(x.tolist() for x in flat.values()), strict=True)
    return "".join(",".join(map(str, row)) + "\n" for row in (flat, *rows))


def assert_holds(batch, columns):
    for name, expected in columns.items():
        assert jax.tree.structure(batch[name]) == jax.tree.structure(expected), name
        for ours, theirs in zip(*map(jax.tree.leaves, (batch[name], expected)), strict=True):
            assert ours.shape == theirs.shape, name
            np.testing.assert_allclose(ours, theirs, rtol=1e-6, err_msg=name)
            assert theirs.dtype.kind != "i" or np.array_equal(ours, theirs), name


def lengths(batch):
    """Of the episodes, in order of their first rows."""
    ids = np.asarray(batch["eps_id"]).tolist()
    return [ids.count(number) for number in dict.fromkeys(ids)]
