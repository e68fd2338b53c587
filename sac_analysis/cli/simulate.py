"""``sac simulate``."""

from pathlib import Path
from typing import Annotated

from typer import Option

from sac_analysis.cli.options import Force, Json
from sac_analysis.errors import SacError
from sac_analysis.words import code, count


def simulate(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to fill.")],
    seed: Annotated[int, Option(min=0, help="The same seed gives the same log.")] = 0,
    episodes: Annotated[int, Option(min=1, max=1_000_000, help="How many runs.")] = 2000,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Generate the log of a company assistant, with known findings planted in it."""
    from sac_analysis.cli.printing import print_json, say
    from sac_analysis.files import check_destination, write_whole
    from sac_analysis.simulate.example import FILES, example_files

    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SacError(f"Could not make the folder {code(output)}: {error.strerror}.") from error
    for name in FILES:
        check_destination(output / name, force)
    for name, text in example_files(seed, episodes).items():
        write_whole(output / name, text, overwrite=force)
    say(f"Wrote {count(episodes, 'generated episode')} to {code(output)}.", error=as_json)
    if as_json:
        print_json({"episodes": episodes, "files": [str(output / name) for name in FILES]})


COMMANDS = {"simulate": simulate}
