"""``sac open``."""

from typing import Annotated, Any

from typer import Argument, Option

from sac_analysis.cli.options import SOURCE_HELP, Seed, reading, uses, workers
from sac_analysis.lazy import lazy_imports

with lazy_imports(globals()):
    from sac_analysis.logs.store.datasets import dataset_for
    from sac_dashboard.server import serve


def open_dashboard(
    source: Annotated[list[str] | None, Argument(help=SOURCE_HELP, show_default=False)] = None,
    port: Annotated[
        int | None, Option(min=1, max=65535, help="Default: 8501, or another if that is taken.")
    ] = None,
    no_browser: Annotated[bool, Option("--no-browser", help="Only print the address.")] = False,
    options: dict[str, Any] = uses(reading),
    seed: Seed = 0,
    _: None = uses(workers),
) -> None:
    """Open the dashboard on the last dataset used, or on SOURCE, which is saved as one."""
    start: dict[str, Any] = {"where": options.pop("where"), "seed": seed}
    if source:
        start["dataset"] = dataset_for(source, **options)
    serve(port, not no_browser, {name: value for name, value in start.items() if value})


COMMANDS = {"open": open_dashboard}
