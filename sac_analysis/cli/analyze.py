"""``sac analyze``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from sac_analysis.cli.options import Details, Json, uses, verdict_study


def analyze(
    study: Any = uses(verdict_study),
    report: Annotated[
        Path | None, Option(metavar="F.html", help="Also write the full report to this file.")
    ] = None,
    quote_requests: Annotated[
        bool, Option("--quote-requests", help="Let the report show users' requests.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Replace the report if it exists.")] = False,
    details: Details = False,
    as_json: Json = False,
) -> None:
    """Say which tools to keep, defer and drop, and how sure that is."""
    from sac_analysis.cli.printing import print_json, print_section, say
    from sac_analysis.files import check_destination, write_whole
    from sac_analysis.report.sections.verdict import verdict_section
    from sac_analysis.words import code

    if report:
        check_destination(report, force)
    verdict = study.resampled_verdict() if report else study.verdict()
    if as_json:
        print_json(verdict.summary())
    else:
        print_section(verdict_section(verdict), details)
    if report:
        write_whole(report, study.report(quote_requests), overwrite=force)
        say(f"Wrote the report to {code(report)}.", error=True)


COMMANDS = {"analyze": analyze}
