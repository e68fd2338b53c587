"""``sac router`` and ``sac route``."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sac_analysis.cli.options import (
    CachedPrice,
    Coverage,
    Details,
    Force,
    Json,
    Model,
    Pins,
    TokenPrice,
    any_study,
    uses,
)
from sac_analysis.words import code, one_line

COVERAGE = 0.9


def _destination(
    output: Annotated[
        Path | None, Option("--output", "-o", help="Save the router here.", show_default=False)
    ] = None,
    force: Force = False,
) -> tuple[Path | None, bool]:
    """Checked before the log is read, which can take a while."""
    from sac_analysis.files import check_destination

    if output:
        check_destination(output, force)
    return output, force


def fit_router(
    destination: tuple[Path | None, bool] = uses(_destination),
    study: Any = uses(any_study),
    coverage: Coverage = COVERAGE,
    pins: Pins = None,
    max_tools: Annotated[int | None, Option(help="Load at most this many ahead of need.")] = None,
    embeddings: Annotated[
        str | None,
        Option(metavar="MODEL", help="Also match by meaning: an ONNX model's hub name or folder."),
    ] = None,
    model: Model = None,
    token_price: TokenPrice = None,
    cached_price: CachedPrice = None,
    details: Details = False,
    as_json: Json = False,
) -> None:
    """Fit a router, which loads into each conversation only the tools that it is likely to need."""
    from sac_analysis.cli.printing import print_json, print_section, say
    from sac_analysis.report.pages import router as page

    output, force = destination
    settings = {"coverage": coverage, "max_tools": max_tools, "embeddings": embeddings}
    study = study.replace(pins=pins or (), **settings)
    study = study.replace(model=model, token_price=token_price, cached_price=cached_price)
    fit = study.router_fit()
    if output:
        fit.router.save(output, overwrite=force)
    if as_json:
        print_json(fit.summary() | {"bill": study.ways().summary()})
    else:
        print_section(page.conversation_section(study), details)
        if details or coverage != COVERAGE:
            say(f"\n{page.SELECT}", "bold underline")
            print_section(page.select_section(fit))
    if not output:
        say(f"\nTo save it, add {code('-o FILE')}.", error=True)
        return
    say(f"\nWrote {code(output)}. To try it in your agent without changing a request:", error=True)
    quoted = json.dumps(str(output), ensure_ascii=False)
    say(f'sac_analysis.Routing({quoted}, record="shadow-logs", shadow=True)', "dim", error=True)


def route(
    file: Annotated[Path, Argument(help="A saved router.", show_default=False)],
    request: Annotated[str, Argument(help="What the user asked for.", show_default=False)],
    definitions: Annotated[
        str | None,
        Option(
            metavar="API",
            help="Print a tools array: openai-chat, openai-responses, anthropic or mcp.",
        ),
    ] = None,
    why: Annotated[bool, Option("--why", help="Add each tool's score and the reason.")] = False,
    embeddings: Annotated[
        str | None, Option(metavar="FOLDER", help="Where the router's embedding model is now.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Print one list of tools for a whole request, for an agent that cannot search."""
    from sac_analysis.cli.printing import print_json, print_lines
    from sac_analysis.router.router import load_router

    router = load_router(file, embeddings=embeddings)
    found: dict[str, Any] = {"tools": router.select(request)}
    if why:
        found["why"] = [choice for choice in router.explain(request).choices if choice.shown]
    if definitions is not None:
        found["definitions"] = router.definitions(request, definitions)
    if as_json or definitions:
        print_json(found if as_json else found["definitions"])
    elif why:
        print_lines(*(f"{c.score:.3f}  {one_line(c.id)}  ({c.why})" for c in found["why"]))
    else:
        print_lines(*map(one_line, found["tools"]))


COMMANDS = {"router": fit_router, "route": route}
