"""The dataset, filters and settings that all pages share. They live in the address too."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

import msgspec
import streamlit as st

from sac_analysis.errors import SacError
from sac_analysis.logs.store.datasets import datasets
from sac_analysis.settings import Settings, changed, make_settings
from sac_analysis.study import Study, dataset_study, example_study
from sac_dashboard.server import START

Filters = dict[str, list[str]]
EXAMPLE = "Example (generated data)"
DEFAULTS = Settings()
_NOT_SETTINGS = ("dataset", "where", "router_limit")
# A link must not be able to start the download of a model.
_NAMES = {*_NOT_SETTINGS, *Settings.__struct_fields__} - {"embeddings"}
_FOR_ANY_LOG = ("coverage", "seed", "client", "token_price", "call_price", "second_price")


def _choices() -> dict[str, Any]:
    if "choices" not in st.session_state:
        st.session_state["choices"] = _from_address()
    choices: dict[str, Any] = st.session_state["choices"]
    return choices


def _from_address() -> dict[str, Any]:
    given = {name: text for name, text in st.query_params.items() if name in _NAMES}
    if not given:
        return dict(START)
    try:
        choices = {k: text if k == "dataset" else json.loads(text) for k, text in given.items()}
        msgspec.convert(choices.get("where", {}), Filters)
        _settings(choices)
        make_settings({"max_tools": choices.get("router_limit")})
    except (ValueError, SacError):
        st.toast("The address held settings that are not valid, so the defaults are used.")
        return {"dataset": given.get("dataset", "")}
    return choices


def write_address() -> None:
    """So that a reload, or a copy of the link, shows the same thing."""
    wanted = {
        name: json.dumps(value) for name, value in changed(settings()).items() if name in _NAMES
    }
    if dataset() or START:
        wanted["dataset"] = dataset()
    if filters():
        wanted["where"] = json.dumps(filters())
    if router_limit():
        wanted["router_limit"] = json.dumps(router_limit())
    others = {name: text for name, text in st.query_params.items() if name not in _NAMES}
    if others | wanted != st.query_params.to_dict():
        st.query_params.from_dict(others | wanted)


def _settings(choices: dict[str, Any]) -> Settings:
    return make_settings({k: v for k, v in choices.items() if k not in _NOT_SETTINGS})


def settings() -> Settings:
    return _settings(_choices())


def dataset() -> str:
    """The current dataset's name; empty for the example."""
    return str(_choices().get("dataset", ""))


def filters() -> Filters:
    return dict(_choices().get("where", {}))


def router_limit() -> int | None:
    """The Router's ``max_tools``, which is for one request. The setting is the Verdict's budget."""
    return _choices().get("router_limit")


def update(**changes: Any) -> None:
    """Change any of the choices. Use it as a widget's callback, or rerun after it."""
    _choices().update(changes)


def reset_settings() -> None:
    st.session_state["choices"] = {"dataset": dataset(), "where": filters()}


def choose_dataset(name: str) -> None:
    """Switch dataset, leaving behind what was said of the last one, such as an accepted risk."""
    if name != dataset():
        kept = {key: value for key, value in _choices().items() if key in _FOR_ANY_LOG}
        st.session_state["choices"] = kept | {"dataset": name}


def setting(widget: Callable[..., Any], name: str, label: str, **options: Any) -> None:
    """Draw a widget that shows and changes one of the `Settings`, or the `router_limit`."""
    key = f"setting_{name}"
    value = router_limit() if name == "router_limit" else getattr(settings(), name)
    st.session_state[key] = list(value) if isinstance(value, tuple) else value
    widget(label, key=key, on_change=lambda: update(**{name: st.session_state[key]}), **options)


def whole_study() -> Study:
    """The current dataset, without filters or settings."""
    return study_of(dataset())


def study_of(name: str) -> Study:
    if not name:
        return _opened("", "")
    for saved in datasets():
        if saved.name == name:
            return _opened(name, saved.version)
    return dataset_study(name)  # raises the store's own message


def current_study() -> Study:
    study = whole_study()
    if filters():
        study = _filtered(study, dataset(), study.log.fingerprint, filters())
    return study.replace(**changed(settings()))


@st.cache_resource(max_entries=3, show_spinner="Opening the dataset…")
def _opened(name: str, version: str) -> Study:
    return dataset_study(name) if name else example_study()


@st.cache_resource(max_entries=3, show_spinner=False)
def _filtered(_study: Study, name: str, fingerprint: str, where: Filters) -> Study:
    return _study.where(where)
