"""`jaxrl export`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from jaxrl.cli.common import AsJson, OnePolicy, Overwrite, PolicyId, refuse_to_replace, reporting


def command(
    policy: OnePolicy,
    out: Annotated[Path, typer.Option(help="The model to write: an .onnx file.")],
    policy_id: PolicyId = None,
    overwrite: Overwrite = False,
    as_json: AsJson = False,
) -> None:
    """Write a policy's mode as an ONNX model, with its normaliser and action scaling."""
    from jaxrl.serving import RLPredictor

    with reporting(OSError, ValueError, ImportError, NotImplementedError):
        if out.suffix.lower() != ".onnx":
            raise ValueError(f"The model's name must end in .onnx, unlike {out}.")
        refuse_to_replace(out, overwrite)
        predictor = RLPredictor.from_checkpoint(policy, policy_id=policy_id)
        features = predictor.export_onnx(out, overwrite=overwrite)
    if as_json:
        summary: dict[str, Any] = {"command": "export", "policy": str(policy), "out": str(out)}
        summary |= {"features": features, "action_repeat": predictor.action_repeat}
        typer.echo(json.dumps(summary, indent=2))
    else:
        typer.echo(f"Wrote {out}\nIt gives `action` for rows of `obs`: {', '.join(features)}.")
        if predictor.action_repeat > 1:
            typer.echo(f"Hold each action for {predictor.action_repeat} of the task's steps.")
