"""`jaxrl predict` and `jaxrl export`."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import jax
import typer

from jaxrl.cli import common
from jaxrl.cli.common import AsJson, Network, OnePolicy, Overwrite, Seed
from jaxrl.cli.labels import Labels, parse

PolicyId = Annotated[
    str | None, typer.Option(help="Which of the policies, if several agents' are saved together.")
]

_MOST_SHOWN = 256  # names of features; an image has thousands


def predict(
    policy: OnePolicy,
    source: Annotated[
        Path, typer.Argument(metavar="INPUT", help="Observations: .csv, .tsv or .parquet.")
    ],
    out: Annotated[Path, typer.Option(help="The actions to write: .csv, .tsv or .parquet.")],
    keep: Annotated[
        list[str] | None,
        typer.Option(help="Columns to pass through. Repeat it, or put commas between them."),
    ] = None,
    labels: Labels = None,
    sample: Annotated[
        bool, typer.Option("--sample", help="Sample each action, and do not take the mode.")
    ] = False,
    log_prob: Annotated[
        bool, typer.Option("--log-prob", help="Add the column action_logp.")
    ] = False,
    seed: Seed = 0,
    policy_id: PolicyId = None,
    network: Network = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write a policy's action for each row of a file, of any size."""
    from jaxrl.serving import RLPredictor

    with common.reporting(*common.MISTAKES), common.progress_bar("Predicting") as progress:
        predictor = RLPredictor.from_checkpoint(policy, template=network, policy_id=policy_id)
        summary = predictor.predict_file(
            source,
            out,
            jax.random.key(seed) if sample else None,
            return_log_prob=log_prob,
            keep=keep or (),
            labels=parse(labels),
            overwrite=overwrite,
            progress=progress,
        )
    summary = {"policy": str(policy), "input": str(source), "out": str(out)} | summary
    summary["action_repeat"] = predictor.action_repeat
    text = f"Wrote {summary['rows']:,} rows of {', '.join(summary['columns'])} to {out}"
    if summary["guarded_cells"]:
        text += "\nCells that a spreadsheet would run as formulas now start with an apostrophe: "
        text += f"{summary['guarded_cells']:,}. Parquet keeps them as they are."
    common.show("predict", summary, as_json, text)


def export(
    policy: OnePolicy,
    out: Annotated[Path, typer.Option(help="The model to write: an .onnx file.")],
    policy_id: PolicyId = None,
    network: Network = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write a policy's mode as an ONNX model, with its normaliser and action scaling."""
    from jaxrl.serving import RLPredictor

    with common.reporting(*common.MISTAKES, NotImplementedError):
        if out.suffix.lower() != ".onnx":
            raise ValueError(f"The model's name must end in .onnx, unlike {out}.")
        predictor = RLPredictor.from_checkpoint(policy, template=network, policy_id=policy_id)
        features, repeat = predictor.export_onnx(out, overwrite=overwrite), predictor.action_repeat
    summary = {
        "policy": str(policy),
        "out": str(out),
        "features": features,
        "action_repeat": repeat,
    }
    shown = features if len(features) <= _MOST_SHOWN else [features[0], "...", features[-1]]
    text = f"Wrote {out}\nIt gives `action` for rows of `obs`: {', '.join(shown)}."
    if predictor.policy.has_memory:
        text += "\nPass each step's `next_memory` as the next one's `memory`. Episodes start from "
        text += "the metadata's `initial_memory`."
    text += f"\nHold each action for {repeat} of the task's steps." * (repeat > 1)
    common.show("export", summary, as_json, text)
