"""The dataset, filters and settings that all pages share.

Each dataset keeps its own in a file. The address repeats them, so that a link shows the same thing.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import streamlit as st

from sac_analysis.errors import SacError
from sac_analysis.files import home, write_whole
from sac_analysis.logs.store import dataset_files
from sac_analysis.logs.store.datasets import datasets
from sac_analysis.scan import saved_servers
from sac_analysis.settings import Count, Settings, changed, make_settings
from sac_analysis.study import Study, dataset_study, example_study
from sac_analysis.words import code
from sac_dashboard.server import START

Filters = dict[str, list[str]]
Choices = dict[str, Any]
EXAMPLE = "Example (generated data)"
DEFAULTS = Settings()
# For a page's own input, such as a slider: it survives a visit to another page, and a reload.
REMEMBERED: dict[str, Any] = {"bind": "query-params", "persist_state": "session"}
_NOT_SETTINGS = ("dataset", "where", "router_limit")
# Neither a link nor someone else's dataset may start the download of a model.
_NAMES = {*_NOT_SETTINGS, *Settings.__struct_fields__} - {"embeddings"}
# Streamlit adds a step to the browser's history whenever the address is rewritten, and Back would
# have to undo each one. A change of these parameters alone is not a new place.
_ONE_STEP_A_PLACE = """<script>
window.addStep ||= history.pushState.bind(history);
history.pushState = (state, title, address) => {
  const [here, there] = [location.href, address].map((text) => {
    const url = new URL(text, location.href);
    NAMES.forEach((name) => url.searchParams.delete(name));
    url.searchParams.sort();
    return url.href;
  });
  if (here === there) history.replaceState(state, title, address);
  else window.addStep(state, title, address);
};
</script>""".replace("NAMES", json.dumps(sorted(_NAMES)))


def _choices() -> Choices:
    if "choices" not in st.session_state:
        given = _from_address() or {"dataset": _last_dataset(), **START}
        _open(given.get("dataset", ""))
        st.session_state["choices"].update(given)
    choices: Choices = st.session_state["choices"]
    return choices


def _from_address() -> Choices:
    given = {name: text for name, text in st.query_params.items() if name in _NAMES}
    try:
        choices = {k: text if k == "dataset" else json.loads(text) for k, text in given.items()}
        _non_default(choices)
    except (ValueError, SacError):
        st.toast("The address held settings that are not valid, so they are ignored.")
        return {"dataset": given.get("dataset", "")}
    return choices


def _non_default(choices: Choices) -> Choices:
    """Those that a file or an address may hold, but the dataset. Raises if one is not valid."""
    others = {
        "where": msgspec.convert(choices.get("where", {}), Filters),
        "router_limit": msgspec.convert(choices.get("router_limit"), Count | None),
    }
    found = changed(_settings(choices)) | {name: value for name, value in others.items() if value}
    return {name: value for name, value in found.items() if name in _NAMES}


def write_address() -> None:
    """So that a reload, or a copy of the link, shows the same thing. Other parameters stay."""
    st.html(_ONE_STEP_A_PLACE, unsafe_allow_javascript=True)
    wanted = {name: json.dumps(value) for name, value in _non_default(_choices()).items()}
    if dataset() or dataset_files.names():
        wanted = {"dataset": dataset(), **wanted}
    for name in _NAMES.intersection(st.query_params) - set(wanted):
        del st.query_params[name]
    if any(st.query_params.get(name) != text for name, text in wanted.items()):
        st.query_params.update(wanted)


def _settings_file(name: str) -> Path:
    if not name:
        return home() / "example-settings.json"
    file = dataset_files.folder_of(name) / "settings.json"
    # In someone else's dataset, a link could lead to any file of ours, which saving would replace.
    if file.is_symlink() or (file.exists() and not file.is_file()):
        raise SacError(f"{code(file)} is not a plain file.")
    return file


def _saved(name: str) -> Choices:
    try:
        file = _settings_file(name)
        if file.exists():
            return _non_default(msgspec.json.decode(file.read_bytes(), type=Choices))
    except (OSError, ValueError, SacError):
        st.toast("This dataset's saved settings could not be read, so the defaults are used.")
    return {}


def _last_dataset() -> str:
    with suppress(OSError, ValueError):
        if (name := (home() / "last-dataset").read_text("utf-8")) in dataset_files.names():
            return name
    return ""


def _open(name: str) -> None:
    exists = not name or name in dataset_files.names()
    st.session_state["choices"] = {"dataset": name, **(_saved(name) if exists else {})}
    if exists and name != _last_dataset():
        with suppress(SacError):  # A read-only home only starts on another dataset.
            write_whole(home() / "last-dataset", name, overwrite=True)


def _settings(choices: Choices) -> Settings:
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


def in_force() -> Choices:
    """The settings that differ from their defaults, and the `router_limit` if there is one."""
    return changed(settings()) | ({"router_limit": router_limit()} if router_limit() else {})


def update(**changes: Any) -> None:
    """Change any of the choices, and save them. Use it as a callback, or rerun after it."""
    try:
        _non_default(_choices() | changes)
    except (ValueError, SacError):
        st.toast("That value is out of range, so the setting is as it was.")
        return
    _choices().update(changes)
    # Only the changes, so that another tab's are kept and a link's are not adopted.
    saved = _non_default(_saved(dataset()) | changes)
    try:
        write_whole(_settings_file(dataset()), json.dumps(saved), overwrite=True)
    except SacError:
        st.toast("This setting could not be saved, so it lasts only while the dataset is open.")


def reset(*names: str) -> None:
    """Put these settings back to their defaults."""
    update(**{name: getattr(DEFAULTS, name, None) for name in names})


def choose_dataset(name: str) -> None:
    """Switch to a dataset, with the filters and settings that it last had."""
    if name != dataset():
        _open(name)


def setting(widget: Callable[..., Any], name: str, label: str, **options: Any) -> None:
    """Draw a widget that shows and changes one of the `Settings`, or the `router_limit`."""
    key = f"setting_{name}"
    value = router_limit() if name == "router_limit" else getattr(settings(), name)
    st.session_state[key] = list(value) if isinstance(value, tuple) else value
    widget(label, key=key, on_change=lambda: update(**{name: st.session_state[key]}), **options)


def key_for(name: str, *context: object) -> str:
    """A short key for a `REMEMBERED` input, which starts afresh in another ``context``."""
    return f"{name}_{zlib.crc32(repr(context).encode()):x}"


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
    return study.replace(**changed(settings())).with_servers(saved_servers(dataset()))


@st.cache_resource(max_entries=3, show_spinner="Opening the dataset…")
def _opened(name: str, version: str) -> Study:
    return dataset_study(name) if name else example_study()


@st.cache_resource(max_entries=3, show_spinner=False)
def _filtered(_study: Study, name: str, fingerprint: str, where: Filters) -> Study:
    return _study.where(where)
