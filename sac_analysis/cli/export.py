"""``sac export``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from sac_analysis.cli.options import Force, Json, uses, verdict_study
from sac_analysis.files import check_destination, write_whole
from sac_analysis.words import code


def _destination(
    to: Annotated[
        str,
        Option(
            metavar="TARGET",
            help="csv, json, markdown, or a client such as anthropic, openai-chat or claude-code. "
            "Any other word lists them all.",
        ),
    ],
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write here instead of standard output.")
    ] = None,
    force: Force = False,
) -> tuple[str, Path | None, bool]:
    """Checked before the log is read, which can take a while."""
    from sac_analysis.report.targets.registry import target_named

    target_named(to)
    if output:
        check_destination(output, force)
    return to, output, force


def export(
    destination: tuple[str, Path | None, bool] = uses(_destination),
    study: Any = uses(verdict_study),
    as_json: Json = False,
) -> None:
    """Write the verdict as a table, or as configuration for your client."""
    from sac_analysis.cli.printing import print_file, print_json, say

    target, output, force = destination
    made = study.export(target)
    if output:
        write_whole(output, made.text, overwrite=force)
        say(f"Wrote {code(output)}.", error=True)
    if as_json and target != "json":
        print_json(made)
    elif as_json or not output:
        print_file(made.text)
    for sentence in (made.where, *made.notes):
        say(sentence, error=True)


COMMANDS = {"export": export}
