"""The ``sac`` entry point: the list of commands, and the one place that shows errors."""

import sys
from typing import Annotated

import typer

import sac_analysis
from sac_analysis.cli import analyze, compare, dashboard, data, lab, router
from sac_analysis.cli.options import expanded
from sac_analysis.cli.printing import say, showing_progress
from sac_analysis.errors import SacError

BAD_INPUT = 2
MODULES = (dashboard, analyze, router, compare, data, lab)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"sac {sac_analysis.__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """The options of ``sac`` itself."""


def build() -> typer.Typer:
    app = typer.Typer(
        help="Which of your agent's tools are safe to cut, and how sure that is. "
        "Without a command, opens the dashboard.",
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    for module in MODULES:
        for name, command in module.COMMANDS.items():
            app.command(name)(expanded(command))
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or (
        arguments[0].startswith("-") and arguments[0] not in ("--help", "--version")
    ):
        arguments = ["open", *arguments]
    try:
        with showing_progress():
            build()(arguments, prog_name="sac")
    except SacError as error:
        say(f"Error: {error}", error=True)
        sys.exit(BAD_INPUT)
    except MemoryError:
        say("Error: Out of memory. Free some, or use a shorter period of the log.", error=True)
        sys.exit(BAD_INPUT)
