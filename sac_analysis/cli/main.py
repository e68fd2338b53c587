"""The ``sac`` entry point: the list of commands, and the one place that shows errors."""

import sys
from importlib import import_module
from importlib.util import find_spec

import typer

from sac_analysis.cli.options import expanded
from sac_analysis.errors import SacError

BAD_INPUT = 2
MODULES = (
    "dashboard", "analyze", "diagnose", "export", "router", "change", "data", "catalog",
    "simulate", "lab",
)  # fmt: skip


def build() -> typer.Typer:
    app = typer.Typer(
        help="Which of your agent's tools are safe to cut, and how sure that is. "
        "Without a command, opens the dashboard.",
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for module in MODULES:
        if find_spec(f"sac_analysis.cli.{module}"):
            for name, command in import_module(f"sac_analysis.cli.{module}").COMMANDS.items():
                app.command(name)(expanded(command))
    return app


def main(arguments: list[str] | None = None) -> None:
    from sac_analysis.cli.printing import say, showing_progress

    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or (arguments[0].startswith("-") and arguments[0] != "--help"):
        arguments = ["open", *arguments]
    try:
        with showing_progress():
            build()(arguments, prog_name="sac")
    except SacError as error:
        say(f"Error: {error}", error=True)
        sys.exit(BAD_INPUT)
