"""``sac compare`` and ``sac check``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from sac_analysis.cli.options import Details, Json, any_study, reading, uses
from sac_analysis.errors import SacError

FAILED = 1


def compare(
    study: Any = uses(any_study),
    by: Annotated[
        tuple[str, str, str] | None,
        Option(
            metavar="COLUMN A B",
            help="Two values of a label, or two periods: --by time ..2026-10-26 2026-10-26..",
        ),
    ] = None,
    other: Annotated[
        list[str] | None,
        Option("--with", metavar="SOURCE", help="A second log as B, read with the same options."),
    ] = None,
    hold: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="Use only the values of this label that both sides have."),
    ] = None,
    options: dict[str, Any] = uses(reading),
    as_json: Json = False,
    details: Details = False,
) -> None:
    """Did a change help? B against A: two values of a label, two periods or two logs."""
    from sac_analysis.cli.printing import print_json, print_section
    from sac_analysis.report.pages.compare import compare_section
    from sac_analysis.study import open_study

    if by and not other:
        comparison = study.compare(*by, hold=dict.fromkeys(hold or ()))
    elif other and not by:
        comparison = study.compare_with(open_study(other, **options), dict.fromkeys(hold or ()))
    else:
        raise SacError("Say what to compare: either --by COLUMN A B, or --with OTHER_SOURCE.")
    if as_json:
        print_json(comparison.summary())
    else:
        print_section(compare_section(comparison), details)


def check(
    against: Annotated[
        Path, Option(metavar="FILE", help="A router, or a verdict from `sac export --to json`.")
    ],
    study: Any = uses(any_study),
    strict: Annotated[
        bool, Option("--strict", help="Also exit with 1 if a test could not have failed.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Hold a new log against a verdict or a router, and exit with 1 if that no longer holds."""
    from sac_analysis.cli.printing import print_json, print_section
    from sac_analysis.report.pages.compare import check_section

    result = study.check(against)
    if as_json:
        print_json(result.summary(strict))
    else:
        print_section(check_section(result))
    if not (result.passed_strictly if strict else result.passed):
        raise Exit(FAILED)


COMMANDS = {"compare": compare, "check": check}
