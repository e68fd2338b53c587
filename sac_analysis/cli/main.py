"""The ``sac`` entry point: the commands, their saved output, and where errors are shown."""

import functools
import gc
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import sac_analysis
from sac_analysis.cli import analyze, compare, dashboard, data, lab, router
from sac_analysis.cli.options import expanded
from sac_analysis.cli.printing import recording, replay, say, showing_progress
from sac_analysis.errors import SacError
from sac_analysis.lazy import lazy_imports

with lazy_imports(globals()):
    from sac_analysis.cache import Results
    from sac_analysis.logs.store import dataset_files

BAD_INPUT = 2
COLLECT_EVERY = 1_000_000  # new objects. Importing the libraries makes a third as many.
MODULES = (dashboard, analyze, router, compare, data, lab)
# Commands whose output follows from their source and options, unless one of those names a file.
# Beside each stand its options that name a second source.
REPEATABLE = dict.fromkeys(("findings", "analyze", "diagnose", "show", "export", "inspect"), ()) | {
    "compare": ("other",)
}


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


def _saving_output(name: str, command: Callable[..., None]) -> Callable[..., None]:
    """The command, with its output kept beside a dataset's results.

    To repeat it then takes neither the log nor the libraries that made the answer.
    """

    @functools.wraps(command)
    def run(**values: Any) -> None:
        inputs = {key: value for key, value in values.items() if key not in ("output", "force")}
        if not (dataset := _sole_dataset(name, inputs)):
            return command(**values)
        version = dataset_files.stamp(dataset)
        results = Results(dataset_files.results_folder(dataset))
        identity = repr((name, version, inputs, values.get("output")))
        if saved := results.saved(identity):
            return replay(saved, values.get("output"), values.get("force", False))
        with recording() as output:
            command(**values)
        if version == dataset_files.stamp(dataset):  # Otherwise an import came between.
            results.save(identity, output)
        return None

    return run


def _sole_dataset(command: str, inputs: dict[str, Any]) -> str | None:
    """The saved dataset that is all that the command reads, if there is one."""
    lists = {key: v if isinstance(v, list | tuple) else [v] for key, v in inputs.items()}
    files = [item for items in lists.values() for item in items if isinstance(item, Path)]
    source, *others = lists["source"]
    if files or others or any(inputs[key] for key in REPEATABLE[command]):
        return None
    return source if dataset_files.is_named(source) else None


def build(asked: str = "") -> typer.Typer:
    """With only the command that is ``asked`` for, where that is one: each takes time to add."""
    app = typer.Typer(
        help="What to fix in an LLM agent's tools, what that is worth and how sure it is. "
        "Without a command, opens the dashboard.",
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.callback()(_options)
    commands = {name: command for module in MODULES for name, command in module.COMMANDS.items()}
    for name in [asked] if asked in commands else commands:
        command = expanded(commands[name])
        app.command(name)(_saving_output(name, command) if name in REPEATABLE else command)
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or (
        arguments[0].startswith("-") and arguments[0] not in ("--help", "--version")
    ):
        arguments = ["open", *arguments]
    try:
        with showing_progress():
            build(arguments[0])(arguments, prog_name="sac")
    except SacError as error:
        say(f"Error: {error}", error=True)
        sys.exit(BAD_INPUT)
    except MemoryError:
        say("Error: Out of memory. Free some, or use a shorter period of the log.", error=True)
        sys.exit(BAD_INPUT)


def run() -> None:
    """`main` in a process of its own, which is spared collections that would free nothing."""
    gc.set_threshold(COLLECT_EVERY)
    # SAC's matrices are small. Idle threads of BLAS would spin on the cores that its workers need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        main()
    finally:
        gc.freeze()  # Python's last collections would walk every module.
