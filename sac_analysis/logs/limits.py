"""The stated limits on input. Past one, reading stops at once with `exceeded`."""

from sac_analysis.errors import SacError

MEGABYTE = 1 << 20

UPLOAD_BYTES = 1024 * MEGABYTE  # one file sent through the browser, which is held in memory
UNPACKED_BYTES = 16_384 * MEGABYTE  # one compressed file, or all members of one .zip
PACKING_RATIO = 500  # unpacked bytes per packed byte, once past FREELY_UNPACKED_BYTES
FREELY_UNPACKED_BYTES = 64 * MEGABYTE
WORKBOOK_BYTES = 1024 * MEGABYTE  # an .xlsx file, unpacked
WORKBOOK_CELLS = 30_000_000  # the rectangle around one sheet's cells
DOCUMENT_BYTES = 1024 * MEGABYTE  # a JSON file that must be parsed whole
PARQUET_ROWS = 100_000_000  # a small Parquet file can stand for any number
LINE_BYTES = 64 * MEGABYTE  # one line of JSON, or one row of a table
FILES = 200_000  # in one source
NESTING = 200  # levels of JSON
NAME_LENGTH = 1_000  # characters in a tool's or a server's name
TOOLS_PER_STEP = 1_000
MAGNITUDE = 1e30  # of any number in a log, whose powers must not overflow
CONTEXT_WIDTH = 4_096  # x_*, belief_* and true_belief_* columns together
COLUMNS = 8_192


def room_to_unpack(packed_bytes: int) -> int:
    return min(max(FREELY_UNPACKED_BYTES, packed_bytes * PACKING_RATIO), UNPACKED_BYTES)


def size(n_bytes: int) -> str:
    """``64 MB`` or ``16 GB``."""
    megabytes = n_bytes / MEGABYTE
    return f"{megabytes / 1024:,.0f} GB" if megabytes >= 1024 else f"{megabytes:,.0f} MB"


def exceeded(place: str, what: str, fix: str) -> SacError:
    """The refusal: ``place`` has ``what``, such as "a line longer than 64 MB"."""
    return SacError(f"{place} has {what}, which is past SAC's limit. {fix}")
