"""Everything that a user can set, with its default and its range."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypedDict, get_args

import msgspec
from msgspec import Meta

from sac_analysis.errors import SacError
from sac_analysis.words import code, listing

_LARGE = 1e15
Price = Annotated[float, Meta(ge=0, le=_LARGE)]
Positive = Annotated[float, Meta(gt=0, le=_LARGE)]
Count = Annotated[int, Meta(ge=1)]
Rows = Literal["good", "all", "advantage"]


class Settings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    # Reading the log
    seed: Annotated[int, Meta(ge=0)] = 0
    success_at: Annotated[float, Meta(ge=-_LARGE, le=_LARGE)] | None = None
    aliases: tuple[tuple[str, str], ...] = ()  # (off-catalog name, catalog id)
    user_label: str | None = None  # the label that names users or tenants; default: by its name
    same_users: bool = False  # the future has no other users
    typical: bool = False  # the logged period is like any other, however short
    # The choice model
    rows: Rows = "good"
    beta: Positive = 1.0
    history: bool = False
    budget: Count | None = None
    # What to keep
    coverage: Annotated[float, Meta(gt=0, le=1)] = 0.9
    pins: tuple[str, ...] = ()
    max_tools: Count | None = None
    max_tokens: Count | None = None
    lam: Positive | None = None
    cheapest: bool = False  # keep the list that costs least, whatever its coverage
    # What to drop
    risk: Annotated[float, Meta(gt=0, lt=1)] = 0.05
    offered_throughout: bool = False
    dismiss_off_catalog: bool = False
    hard_cut: bool = False
    client: str | None = None
    # The outcome model
    robust: bool = False
    # Prices: in dollars, or with a token_price in the currency of the log's cost column
    success_value: Positive = 1.0  # of one unit of reward
    model: str | None = None  # whose list prices to use; by default the log's own
    token_price: Price | None = None  # of a million input tokens
    cached_price: Price | None = None  # of a million read from the prompt cache
    call_price: Price = 0.0
    second_price: Price = 0.0  # of a second of tool latency
    # Belief error
    states: str | None = None  # the label whose values are the kinds of task
    gamma: Annotated[float, Meta(ge=0, lt=1)] = 0.9
    transition_lipschitz: Price = 1.0
    # The router
    embeddings: str | None = None  # a model on the hub, or a folder


class Keywords(TypedDict, total=False):
    """`Settings` as a caller may write them, for type checkers. `Study` documents each."""

    seed: int
    success_at: float | None
    aliases: Mapping[str, str] | Sequence[tuple[str, str]]
    user_label: str | None
    same_users: bool
    typical: bool
    rows: Rows
    beta: float
    history: bool
    budget: int | None
    coverage: float
    pins: str | Sequence[str]
    max_tools: int | None
    max_tokens: int | None
    lam: float | None
    cheapest: bool
    risk: float
    offered_throughout: bool
    dismiss_off_catalog: bool
    hard_cut: bool
    client: str | None
    robust: bool
    success_value: float
    model: str | None
    token_price: float | None
    cached_price: float | None
    call_price: float
    second_price: float
    states: str | None
    gamma: float
    transition_lipschitz: float
    embeddings: str | None


def make_settings(values: Mapping[str, Any]) -> Settings:
    """Checked settings. ``aliases`` may be a mapping, and ``pins`` a single glob."""
    plain = {name: _plain(value) for name, value in values.items()}
    if isinstance(plain.get("pins"), str):
        plain["pins"] = [plain["pins"]]
    try:
        return msgspec.convert(plain, Settings)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$.")
        name = place.rstrip("`").split("[")[0]
        if name not in values:
            raise SacError(f"The settings are not valid: {cause}.") from error
        if name == "rows":
            cause = f"Choose from {listing(get_args(Rows))}"
        cause = cause.replace("`float` ", "a number ").replace("`int` ", "a whole number ")
        raise SacError(f"{name} cannot be {code(values[name])}. {cause}.") from error


def changed(settings: Settings) -> dict[str, Any]:
    """The settings that differ from their defaults."""
    default = Settings()
    return {k: v for k, v in msgspec.structs.asdict(settings).items() if v != getattr(default, k)}


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return list(value.items())
    return value.tolist() if hasattr(value, "tolist") else value
