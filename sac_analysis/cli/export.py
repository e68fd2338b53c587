"""``sac export``."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from sac_analysis.cli.options import Force, uses, verdict_study
from sac_analysis.files import refuse_existing, write_whole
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
    if output and not force:
        refuse_existing(output)
    return to, output, force


def export(
    destination: tuple[str, Path | None, bool] = uses(_destination),
    study: Any = uses(verdict_study),
) -> None:
    """Write the verdict as a table, or as configuration for your client."""
    from sac_analysis.cli.printing import say

    target, output, force = destination
    made = study.export(target)
    if output:
        write_whole(output, made.text, overwrite=force)
        say(f"Wrote {code(output)}.", error=True)
    else:
        sys.stdout.buffer.write(made.text.encode())  # UTF-8, whatever the terminal's encoding
        sys.stdout.flush()
    for sentence in (made.where, *made.notes):
        say(sentence, error=True)


COMMANDS = {"export": export}
