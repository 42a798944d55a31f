"""`write_batch`: a file that `read_batch` is sure to accept, written whole or not at all."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxrl._core import files
from jaxrl._core.types import StrPath
from jaxrl.batch import SampleBatch, conversion, episodes, schema
from jaxrl.logs import assembly, json_lines, parquet
from jaxrl.logs.chunks import Chunk
from jaxrl.multi_agent.batch import MultiAgentBatch, by_policy

_WRITERS = {".parquet": parquet.write, ".json": json_lines.write, ".jsonl": json_lines.write}


def write_batch(
    path: StrPath, batch: SampleBatch | MultiAgentBatch, *, overwrite: bool = False
) -> None:
    """Writes a batch to one file, whole or not at all.

    Args:
      path: ends in .parquet for jaxrl's Parquet, or in .json or .jsonl for RLlib's JSON lines.
      batch: a table or a rollout, with at least one row.
      overwrite: whether to replace a file, which otherwise raises `FileExistsError`.
    """
    path = Path(path).expanduser()
    write = writer_of(path)
    if path.is_file() and not overwrite:
        raise FileExistsError(f"{path} exists. Pass overwrite=True to replace it.")

    is_multi = isinstance(batch, MultiAgentBatch)
    chunks = [
        _chunk(rows, policy if is_multi else None, 0 if number else batch.env_steps())
        for number, (policy, rows) in enumerate(by_policy(batch).items())
    ]
    if not any(chunk.size for chunk in chunks):
        raise ValueError("The batch has no rows.")
    assembly.check([chunk for chunk in chunks if chunk.size])

    with files.drafting(path) as draft:
        write(draft, chunks)


def writer_of(path: Path) -> Callable[[Path, list[Chunk]], None]:
    if (write := _WRITERS.get(path.suffix.lower())) is None:
        raise ValueError(f"A log's name must end in {', '.join(_WRITERS)}, and {path} does not.")
    return write


def _chunk(batch: SampleBatch, policy: str | None, env_steps: int) -> Chunk:
    where = "The batch" if policy is None else f"The batch of {policy!r}"
    if missing := [name for name in schema.REQUIRED if name not in batch]:
        raise ValueError(f"{where} lacks these columns: {', '.join(missing)}.")
    columns = conversion.as_dicts(dict(batch.flatten().items()))
    if len(batch.shape) > 1:  # a table no longer shows where each environment's rows end
        columns["eps_id"] = episodes.label(columns, batch.shape).astype(np.int32)

    def locate(row: int) -> str:
        return f"{where}, row {', '.join(map(str, np.unravel_index(row, batch.shape)))}"

    return Chunk(columns, where, locate, env_steps, policy, is_own=True, labels=batch.labels)
