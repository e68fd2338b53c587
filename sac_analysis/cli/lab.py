"""``sac lab`` and ``sac simulate``."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from sac_analysis.cli.options import Details, Force, Json, reading, uses, workers
from sac_analysis.cli.printing import print_json, print_sections, say
from sac_analysis.errors import SacError
from sac_analysis.files import check_destination, write_whole
from sac_analysis.lazy import lazy_imports
from sac_analysis.words import code, count

with lazy_imports(globals()):
    from sac_analysis.report.pages.lab import need_sections, theory_sections
    from sac_analysis.simulate.example import FILES, example_files
    from sac_analysis.simulate.lab.experiments import Lab
    from sac_analysis.simulate.lab.needs import USUAL
    from sac_analysis.simulate.lab.recovery import Experiment
    from sac_analysis.study import open_study


def _set(*names: str, **options: Any) -> Any:
    return Option(*names, rich_help_panel="The simulated catalog", show_default=False, **options)


def settings(
    tools: Annotated[int | None, _set(help="Tools in the catalog.")] = None,
    active: Annotated[int | None, _set(min=1, max=100, help="Tools that matter.")] = None,
    effect: Annotated[float | None, _set(help="What a call of one adds to the reward.")] = None,
    noise: Annotated[float | None, _set(help="The reward's standard deviation.")] = None,
    calls: Annotated[float | None, _set(help="Tools called in an episode, at random.")] = None,
    redundancy: Annotated[
        float | None, _set(help="0 to 1: how closely a useless twin follows each true tool.")
    ] = None,
    width: Annotated[int | None, _set("--kinds", max=8, help="Kinds of task.")] = None,
    belief_error: Annotated[
        float | None, _set(help="0 to 2: how far the logged kind of task is from the true one.")
    ] = None,
    pairs: Annotated[int | None, _set(help="Pairs of true tools that earn more together.")] = None,
) -> dict[str, Any]:
    """The fields of a `Scenario` that were given."""
    return {name: value for name, value in locals().items() if value is not None}


def lab(
    source: Annotated[
        list[str] | None, Argument(help="A log to imitate, as files or a dataset's name.")
    ] = None,
    given: dict[str, Any] = uses(settings),
    choices: Annotated[
        int | None,
        _set(metavar="N", min=1, max=20, help="Learn from the N tools picked, not from rewards."),
    ] = None,
    as_written: Annotated[
        bool, _set("--up-to", help="With --choices, the agent picks any number up to N.")
    ] = False,
    theory: Annotated[
        bool, Option("--theory", help="Also test the theory: larger catalogs, belief error.")
    ] = False,
    runs: Annotated[int, Option(min=2, max=10_000, help="Simulated logs for each point.")] = 40,
    save: Annotated[
        int | None, Option(min=1, metavar="EPISODES", help="Only save one log as a dataset.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same result.")] = 0,
    as_json: Json = False,
    details: Details = False,
    options: dict[str, Any] = uses(reading),
    _: None = uses(workers),
) -> None:
    """How many episodes a catalog needs, from simulated agents whose truth is known."""
    scenario, logged = _scenario(source, options, given, choices)
    bench = Lab(Experiment(scenario, choices, as_written), seed, runs)
    if save:
        saved = bench.save(save)
        print_json({"dataset": saved.dataset.name}) if as_json else say(saved.sentence)
    elif as_json:
        found = bench.need().summary()
        if theory:
            found |= {"growth": bench.growth().summary(), "bounds": bench.bounds().summary()}
        print_json(found)
    else:
        tests = theory_sections(bench) if theory else {}
        print_sections(need_sections(bench, logged) | tests, details)


def _scenario(
    source: list[str] | None, options: dict[str, Any], given: dict[str, Any], choices: int | None
) -> tuple[Any, int | None]:
    """The scenario, and the length of the log that it imitates."""
    if not source:
        return replace(USUAL, **given), None
    if choices or given.keys() & {"tools", "calls"}:
        raise SacError("A log sets the tools and calls. Leave out --tools, --calls and --choices.")
    study = open_study(source, **options)
    return replace(study.like_my_log(), **given), len(study.log.episodes)


def simulate(
    output: Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to fill.")],
    seed: Annotated[int, Option(min=0, help="The same seed gives the same log.")] = 0,
    episodes: Annotated[int, Option(min=1, max=1_000_000, help="How many runs.")] = 2000,
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Generate the log of a company assistant, with known findings planted in it."""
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


COMMANDS = {"simulate": simulate, "lab": lab}
