"""The `jaxrl` command. Results go to standard output; progress and errors go to standard error."""

from __future__ import annotations

import typer

from jaxrl.cli import collect, demo, evaluate, export, list_tasks, ope, predict, render, train
from jaxrl.cli.common import cleaning_up_if_terminated

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command("demo")(demo.command)
app.command("list")(list_tasks.command)
app.command("train", **train.OPTIONS)(train.command)
app.command("collect")(collect.command)
app.command("evaluate")(evaluate.command)
app.command("ope")(ope.command)
app.command("predict")(predict.command)
app.command("export")(export.command)
app.command("render")(render.command)


@app.callback()
def _commands(context: typer.Context) -> None:
    """Simulate, train, log, evaluate off-policy and predict, in JAX."""
    context.with_resource(cleaning_up_if_terminated())


def main() -> None:
    app(prog_name="jaxrl")
