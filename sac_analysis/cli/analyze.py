"""``sac findings``, ``sac analyze``, ``sac diagnose``, ``sac show`` and ``sac export``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sac_analysis.cli.options import (
    Details,
    Force,
    Json,
    all_cores,
    any_study,
    price,
    reading,
    uses,
    verdict_study,
)
from sac_analysis.cli.printing import (
    print_file,
    print_json,
    print_section,
    print_sections,
    recording,
    replay,
    say,
    write_file,
)
from sac_analysis.errors import Lacks
from sac_analysis.files import check_destination, write_whole
from sac_analysis.lazy import lazy_imports
from sac_analysis.words import code

with lazy_imports(globals()):
    from sac_analysis import scan as computer
    from sac_analysis.cache import Results, attempt
    from sac_analysis.diagnostics.runs.alignment import show_runs
    from sac_analysis.logs.read import read
    from sac_analysis.report.exports import target_named
    from sac_analysis.report.pages.calls import runs_section
    from sac_analysis.report.pages.findings import MOST_OPEN, findings_section, scan_sections
    from sac_analysis.report.pages.registry import DIAGNOSIS
    from sac_analysis.report.pages.verdict import verdict_section

TOPICS = ("stability", "conditions", "value", "belief", "structure", "drift")
RESULTS = ("repeatability", *TOPICS, "tuning_free", "robust")


def findings(
    study: Any = uses(any_study),
    client: Annotated[
        str | None, Option(metavar="TARGET", help="Write the actions for this client.")
    ] = None,
    details: Details = False,
    as_json: Json = False,
) -> None:
    """Say what to fix first: confused tools, recurring errors, waste and idle servers."""
    found = study.replace(client=client).findings()
    if as_json:
        print_json(found.summary())
    else:
        print_section(findings_section(found), details)
        _point_to_details(len(found), details)


def _point_to_details(findings: int, details: bool) -> None:
    if findings > MOST_OPEN and not details:
        say(f"Add {code('--details')} for the evidence and action of every finding.", "dim")


def scan(details: Details = False, as_json: Json = False) -> None:
    """Say what to fix in the coding agents on this computer, from their transcripts."""
    results, options = Results(computer.output_folder()), repr((details, as_json))
    if saved := results.saved(options):
        replay(saved, None, False)
        return
    found = computer.scan()
    with recording() as output:
        _print_scan(found, details, as_json)
    if not found.unread:  # The cause may pass without a change to any file.
        results.save(options, output)


def _print_scan(found: "computer.Scan", details: bool, as_json: bool) -> None:
    if as_json:
        print_json(found.summary())
        return
    for agent in found.agents:
        for section in scan_sections(agent):
            print_section(section, details)
            say("")
        _point_to_details(len(agent.study.findings()), details)
    for name, reason in found.unread.items():
        say(f"{name} was left out: {reason}", "yellow")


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


def _belief(text: str, **options: Any) -> Any:
    return Option(help=text, rich_help_panel="Belief error", **options)


def priced_study(
    study: Any = uses(verdict_study),
    success_value: Annotated[float, price("What one unit of reward is worth.")] = 1.0,
    call_price: Annotated[float, price("Of one tool call.")] = 0.0,
    second_price: Annotated[float, price("Of one second of tool latency.")] = 0.0,
    states: Annotated[
        str | None, _belief("The label whose values are the kinds of task.", metavar="COLUMN")
    ] = None,
    gamma: Annotated[float, _belief("The discount, for the value bound.")] = 0.9,
    transition_lipschitz: Annotated[
        float, _belief("How far a belief error moves the next state, for the value bound.")
    ] = 1.0,
) -> Any:
    """A Study of SOURCE with the user's prices and assumptions."""
    return study.replace(**{name: value for name, value in locals().items() if name != "study"})


def diagnose(
    _: None = uses(all_cores),
    study: Any = uses(priced_study),
    as_json: Json = False,
    details: Details = False,
) -> None:
    """Give the evidence: runs, stability, the bill, belief error, servers, drift, conditions."""
    if as_json:
        print_json(_results(study))
        return
    for sections in DIAGNOSIS.values():
        print_sections(sections(study), details)


def _results(study: Any) -> dict[str, Any]:
    """Each result, or None with the reason under ``lacks``."""
    results: dict[str, Any] = {}
    lacks = {}
    for name in RESULTS:
        result = attempt(getattr(study, name))
        if isinstance(result, Lacks):
            results[name], lacks[name] = None, str(result)
        else:
            results[name] = result.summary() if hasattr(result, "summary") else result
    return results | {"lacks": lacks}


def show(
    source: Annotated[
        str, Argument(help="A file or folder of logs, or a dataset.", show_default=False)
    ],
    episode: Annotated[str, Argument(help="A run's id.", show_default=False)],
    other: Annotated[str | None, Argument(help="A run to set beside it.")] = None,
    options: dict[str, Any] = uses(reading),
    as_json: Json = False,
) -> None:
    """Show a run's calls, or two runs side by side with their first difference."""
    found = show_runs(read([source], **options), episode, other)
    if as_json:
        print_json(found.summary())
    else:
        print_section(runs_section(found), details=True)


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
    target, output, force = destination
    made = study.export(target)
    if output:
        write_file(output, made.text, force=force)
        say(f"Wrote {code(output)}.", error=True)
    if as_json and target != "json":
        print_json(made)
    elif as_json or not output:
        print_file(made.text)
    for sentence in (made.where, *made.notes):
        say(sentence, error=True)


COMMANDS = {
    "scan": scan,
    "findings": findings,
    "analyze": analyze,
    "diagnose": diagnose,
    "show": show,
    "export": export,
}
