"""Which format a file is in, and the episodes that it holds."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from sac_analysis.logs.records import Episode, Findings, SourceFile


def recognise(file: SourceFile) -> str | None:
    """The file's format, by content; None for a plain table, a catalog or anything else."""
    return None


def read_episodes(
    files: Mapping[str, Sequence[SourceFile]],
    findings: Findings,
    *,
    catalog: Collection[str],
    dispatch: Mapping[str, str],
) -> Iterator[Episode]:
    """The episodes of files grouped by format."""
    yield from ()
