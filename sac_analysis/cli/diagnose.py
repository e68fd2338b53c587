"""``sac diagnose``: the evidence behind a verdict."""

from typing import Annotated, Any

from typer import Option

from sac_analysis.cli.options import Details, Json, uses, verdict_study
from sac_analysis.errors import Lacks

TOPICS = ("stability", "conditions", "value", "belief", "structure", "drift")
RESULTS = ("repeatability", *TOPICS, "tuning_free", "robust")


def _price(text: str) -> Any:
    return Option(help=text, rich_help_panel="Prices, in the currency of the log's costs")


def _belief(text: str, **options: Any) -> Any:
    return Option(help=text, rich_help_panel="Belief error", **options)


def priced_study(
    study: Any = uses(verdict_study),
    success_value: Annotated[float, _price("What one unit of reward is worth.")] = 1.0,
    token_price: Annotated[float, _price("Of a million definition tokens.")] = 0.0,
    call_price: Annotated[float, _price("Of one tool call.")] = 0.0,
    second_price: Annotated[float, _price("Of one second of tool latency.")] = 0.0,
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
    study: Any = uses(priced_study), as_json: Json = False, details: Details = False
) -> None:
    """The evidence: stability, conditions, value, belief error, structure and drift."""
    from sac_analysis.cli.printing import print_json, print_sections

    if as_json:
        print_json(_results(study))
        return
    for topic in TOPICS:
        print_sections(getattr(study, f"{topic}_sections")(), details)


def _results(study: Any) -> dict[str, Any]:
    """Each result, or None with the reason under ``lacks``."""
    results: dict[str, Any] = {}
    lacks = {}
    for name in RESULTS:
        result = getattr(study, name).attempt()
        if isinstance(result, Lacks):
            results[name], lacks[name] = None, str(result)
        else:
            results[name] = result.summary() if hasattr(result, "summary") else result
    return results | {"lacks": lacks}


COMMANDS = {"diagnose": diagnose}
