"""The `jaxrl` command. Results go to standard output; progress and errors go to standard error."""

from __future__ import annotations

import sys

import typer

from jaxrl._core import caches, signals
from jaxrl.cli import demo, list_tasks, ope, serving, simulation, train

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command("demo")(demo.command)
app.command("list")(list_tasks.command)
app.command("train", context_settings=train.CONTEXT)(train.command)
app.command()(simulation.collect)
app.command()(simulation.evaluate)
app.command("ope")(ope.command)
app.command()(serving.predict)
app.command()(serving.export)
app.command()(simulation.render)


@app.callback()
def _commands(context: typer.Context) -> None:
    """Simulate, train, log, evaluate off-policy and predict, in JAX."""
    # So that `kill` or a closed terminal unwinds the stack as Ctrl-C does, which removes a draft.
    context.with_resource(signals.handling(lambda n: sys.exit(128 + n), "SIGTERM", "SIGHUP"))


def main() -> None:
    caches.enable_compilation_cache()
    app(prog_name="jaxrl")
