"""Options that several commands share. `expanded` gives them to a command."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sac_analysis.errors import SacError
from sac_analysis.lazy import lazy_imports
from sac_analysis.words import code

with lazy_imports(globals()):
    from sac_analysis.selection.resample import cluster, start_workers
    from sac_analysis.study import open_study

Json = Annotated[bool, Option("--json", help="Print one JSON object instead.")]
Details = Annotated[
    bool, Option("--details", help="Also print what is folded away: evidence and mathematics.")
]
Force = Annotated[bool, Option("--force", help="Replace the output file if it exists.")]
SOURCE_HELP = "Files or folders of logs, or a saved dataset's name."


@dataclass(frozen=True)
class Uses:
    """As a parameter's default: take the provider's options, and pass what it makes of them."""

    provider: Callable[..., Any]


def uses(provider: Callable[..., Any]) -> Any:
    return Uses(provider)


def expanded(command: Callable[..., None]) -> Callable[..., None]:
    """The command with each `uses` parameter replaced by its provider's options."""

    @functools.wraps(command)
    def run(**values: Any) -> None:
        with ExitStack() as stack:
            _call(command, values, stack)

    run.__signature__ = inspect.Signature(list(_options(command).values()))  # type: ignore[attr-defined]
    run.__annotations__ = {name: p.annotation for name, p in _options(command).items()}
    return run


def _options(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    found: dict[str, inspect.Parameter] = {}
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        if isinstance(parameter.default, Uses):
            found |= _options(parameter.default.provider)
        else:
            found[name] = parameter.replace(kind=parameter.KEYWORD_ONLY)
    return found


def _call(function: Callable[..., Any], values: dict[str, Any], stack: ExitStack) -> Any:
    arguments = {
        name: _call(p.default.provider, values, stack)
        if isinstance(p.default, Uses)
        else values[name]
        for name, p in inspect.signature(function).parameters.items()
    }
    result = function(**arguments)
    return stack.enter_context(result) if isinstance(result, AbstractContextManager) else result


def pairs(flag: str, given: list[str] | None) -> list[tuple[str, str]]:
    """Each ``NAME=VALUE`` of a repeated option."""
    for text in given or []:
        if "=" not in text:
            raise SacError(f"{flag} takes NAME=VALUE, and {code(text)} has no equals sign.")
    return [(text.partition("=")[0], text.partition("=")[2]) for text in given or []]


def _reading(*names: str, **options: Any) -> Any:
    return Option(*names, rich_help_panel="Reading the log", show_default=False, **options)


def reading(
    catalog: Annotated[
        list[Path] | None,
        _reading(metavar="FILE", help="The tools on offer: tools/list, a tools array or a CSV."),
    ] = None,
    offered: Annotated[
        Path | None, _reading(metavar="FILE", help="Which episodes saw which tools.")
    ] = None,
    outcomes: Annotated[
        Path | None, _reading(metavar="FILE", help="A table of episode_id and reward.")
    ] = None,
    mapping: Annotated[
        list[str] | None,
        _reading("--map", metavar="OURS=YOURS", help="Which column is which: tool=fn_name."),
    ] = None,
    score: Annotated[
        str | None, _reading(metavar="NAME", help="Which of several scores is the outcome.")
    ] = None,
    dispatch: Annotated[
        list[str] | None,
        _reading(metavar="TOOL=ARGUMENT", help="A dispatcher's argument that names the real tool."),
    ] = None,
    dates: Annotated[
        str | None, _reading(help="How to read 01/02/24: day-first, month-first or year-first.")
    ] = None,
    where: Annotated[
        list[str] | None,
        _reading(
            metavar="COLUMN=VALUE", help="Only episodes with this label, since=DATE or until=DATE."
        ),
    ] = None,
) -> dict[str, Any]:
    """Keyword arguments for `read` and `import_dataset`."""
    filters: dict[str, list[str]] = {}
    for column, value in pairs("--where", where):
        filters.setdefault(column, []).append(value)
    return {
        "catalog": catalog or None,
        "offered": offered,
        "outcomes": outcomes,
        "columns": dict(pairs("--map", mapping)) or None,
        "score": score,
        "dispatch": dict(pairs("--dispatch", dispatch)) or None,
        "dates": dates,
        "where": filters or None,
    }


def price(text: str, **options: Any) -> Any:
    panel = "Prices"
    return Option(help=text, rich_help_panel=panel, **options)


def _model(*names: str, **options: Any) -> Any:
    return Option(*names, rich_help_panel="The model", **options)


Seed = Annotated[int, _model(help="The same seed gives the same result.")]
Scheduler = Annotated[str | None, _model(metavar="ADDRESS", help="Resample on this Dask cluster.")]


@contextmanager
def workers(scheduler: Scheduler = None) -> Iterator[None]:
    if scheduler is None:
        yield
        return
    with cluster(scheduler):
        yield


def all_cores(scheduler: Scheduler = None) -> None:
    """For a long command. Worker processes start while this one imports and reads."""
    if scheduler is None:
        start_workers()


def any_study(
    source: Annotated[list[str], Argument(help=SOURCE_HELP, show_default=False)],
    options: dict[str, Any] = uses(reading),
    seed: Seed = 0,
    success_at: Annotated[float | None, _model(help="The least reward that is a success.")] = None,
    alias: Annotated[
        list[str] | None,
        _reading(metavar="LOGGED=ID", help="Count an off-catalog name as this catalog tool."),
    ] = None,
    user_label: Annotated[
        str | None, _reading(metavar="COLUMN", help="The label that names users or tenants.")
    ] = None,
    same_users: Annotated[
        bool, _reading("--same-users", help="Only the users in the log will use the agent.")
    ] = False,
    typical: Annotated[
        bool, _reading("--typical", help="The logged period is like any other, however short.")
    ] = False,
    _: None = uses(workers),
) -> Any:
    """A Study of SOURCE."""
    study = open_study(source, **options)
    study = study.replace(user_label=user_label, same_users=same_users, typical=typical)
    return study.replace(seed=seed, success_at=success_at, aliases=pairs("--alias", alias))


def _verdict(*names: str, **options: Any) -> Any:
    return Option(*names, rich_help_panel="The verdict", **options)


Coverage = Annotated[
    float,
    _verdict(help="Share of successful or unscored episodes that the loaded tools must serve."),
]
Pins = Annotated[list[str] | None, _verdict("--pin", metavar="GLOB", help="Always keep these.")]
Model = Annotated[str | None, price("Use this model's list prices.", metavar="NAME")]
TokenPrice = Annotated[
    float | None, price("Of a million input tokens, in the currency of the log's costs.")
]
CachedPrice = Annotated[float | None, price("Of a million read from the cache.")]


def verdict_study(
    study: Any = uses(any_study),
    coverage: Coverage = 0.9,
    risk: Annotated[
        float, _verdict(help="Share of new tasks that may need a dropped tool.")
    ] = 0.05,
    pins: Pins = None,
    max_tools: Annotated[int | None, _verdict(help="Keep at most this many tools.")] = None,
    max_tokens: Annotated[int | None, _verdict(help="Keep at most this many tokens.")] = None,
    hard_cut: Annotated[
        bool, _verdict("--hard-cut", help="Drop all that is over the budget, even if it is used.")
    ] = False,
    client: Annotated[
        str | None, _verdict(metavar="TARGET", help="Show the saving for this client.")
    ] = None,
    offered_throughout: Annotated[
        bool, _verdict("--offered-throughout", help="The whole catalog was always on offer.")
    ] = False,
    dismiss_off_catalog: Annotated[
        bool,
        _verdict(
            "--dismiss-off-catalog",
            help="Called names that the catalog lacks are none of its tools.",
        ),
    ] = False,
    lam: Annotated[
        float | None,
        _verdict("--lambda", help="Keep the tools that the lasso selects by this penalty."),
    ] = None,
    cheapest: Annotated[
        bool, _verdict("--cheapest", help="Keep the list that costs least with tool search.")
    ] = False,
    model: Model = None,
    token_price: TokenPrice = None,
    cached_price: CachedPrice = None,
    rows: Annotated[
        str, _model(help="Episodes to fit on: good, all, or advantage (all, weighted by reward).")
    ] = "good",
    beta: Annotated[
        float, _model(help="With --rows advantage: the lower, the more reward counts.")
    ] = 1.0,
    history: Annotated[
        bool, _model("--history", help="Also predict a call from the step before it.")
    ] = False,
    robust: Annotated[
        bool, _model("--robust", help="Set aside episodes whose rewards look corrupt.")
    ] = False,
) -> Any:
    """A Study of SOURCE with the settings that shape a verdict."""
    settings = {name: value for name, value in locals().items() if name != "study"}
    return study.replace(**settings | {"pins": pins or ()})
