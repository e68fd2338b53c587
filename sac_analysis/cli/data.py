"""``sac import``, ``sac datasets``, ``sac remove`` and ``sac inspect``."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Option

from sac_analysis.cli.options import SOURCE_HELP, Details, Json, Seed, reading, uses
from sac_analysis.cli.printing import print_json, print_section, say
from sac_analysis.words import code


def import_source(
    name: Annotated[str, Option(help="The dataset to create or add to.", show_default=False)],
    source: Annotated[list[str] | None, Argument(help=SOURCE_HELP, show_default=False)] = None,
    options: dict[str, Any] = uses(reading),
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Save SOURCE as a dataset, or add it to the dataset of that name."""
    from sac_analysis.logs.store import import_dataset

    imported = import_dataset(source, name, **options)
    if as_json:
        print_json(asdict(imported))
        return
    say(imported.sentence, "bold")
    for note in imported.notes:
        say(note, "dim")


def list_datasets(as_json: Json = False) -> None:
    """List the saved datasets."""
    from sac_analysis.logs.store import datasets

    if as_json:
        print_json({"datasets": [asdict(dataset) for dataset in datasets()]})
        return
    from sac_analysis.report.sections.data import describe_dataset

    saved = datasets()
    for dataset in saved:
        say(f"{code(dataset.name)}: {describe_dataset(dataset)}")
    if not saved:
        say(f"No dataset is saved yet. Save one with {code('sac import SOURCE --name NAME')}.")


def remove(
    name: Annotated[str, Argument(help="A saved dataset.", show_default=False)],
    as_json: Json = False,
) -> None:
    """Delete a saved dataset and its results. The files that it came from stay."""
    from sac_analysis.logs.store import remove_dataset

    remove_dataset(name)
    if as_json:
        print_json({"removed": name})
    else:
        say(f"Removed {code(name)}.")


def inspect(
    source: Annotated[list[str], Argument(help=SOURCE_HELP, show_default=False)],
    options: dict[str, Any] = uses(reading),
    seed: Seed = 0,
    as_json: Json = False,
    details: Details = False,
) -> None:
    """Show what was found in SOURCE, what was skipped and what was assumed."""
    from sac_analysis.logs.read import read
    from sac_analysis.logs.summary import summarize

    log = read(source, **options)
    if as_json:
        print_json(summarize(log).to_dict())
        return
    from sac_analysis.report.sections.data import data_section

    print_section(data_section(log), details)


COMMANDS = {
    "import": import_source,
    "datasets": list_datasets,
    "remove": remove,
    "inspect": inspect,
}
