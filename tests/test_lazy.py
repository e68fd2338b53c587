"""Lazy imports give the real objects, and only when they are used."""

import builtins
import inspect
import sys
import threading
from importlib import import_module
from pathlib import Path
from typing import get_type_hints
from unittest.mock import patch

import pytest

import sac_analysis

USER = """
from __future__ import annotations
from sac_analysis.lazy import lazy_imports

with lazy_imports(globals()):
    import lazy_heavy as heavy
    from lazy_heavy import Refusal
    from lazy_absent import anything

    import_meanwhile()

def caught() -> Refusal | None:
    try:
        heavy.refuse()
    except Refusal as error:
        return error

def broken():
    return anything

def misspelt():
    return Refusl
"""
HEAVY = "class Refusal(Exception): pass\ndef refuse(): raise Refusal"


@pytest.fixture
def user(tmp_path, monkeypatch):
    def import_meanwhile():
        thread = threading.Thread(target=exec, args=("from json import loads", meanwhile))
        thread.start()
        thread.join()

    meanwhile = {}
    (tmp_path / "lazy_user.py").write_text(USER)
    (tmp_path / "lazy_heavy.py").write_text(HEAVY)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("builtins.import_meanwhile", import_meanwhile, raising=False)
    module = import_module("lazy_user")
    assert meanwhile["loads"]("1") == 1  # Another thread's import is not deferred.
    yield module
    for name in ("lazy_user", "lazy_heavy"):
        sys.modules.pop(name, None)


def test_a_name_is_imported_when_it_is_first_used(user):
    assert "lazy_heavy" not in sys.modules
    assert type(user.caught()) is sys.modules["lazy_heavy"].Refusal


def test_type_hints_and_attributes_are_the_real_objects(user):
    assert get_type_hints(user.caught)["return"] == sys.modules["lazy_heavy"].Refusal | None
    assert user.heavy is sys.modules["lazy_heavy"]


def test_mistakes_raise_what_they_would_without_it(user):
    with pytest.raises(ModuleNotFoundError, match="lazy_absent"):
        user.broken()
    with pytest.raises(NameError, match="Refusl"):
        user.misspelt()
    assert not hasattr(user, "Refusl")


def test_a_name_can_be_patched_before_it_is_imported(user):
    with patch("lazy_user.heavy") as heavy:
        assert user.caught() is None
    heavy.refuse.assert_called_once()
    assert user.caught() is not None


def test_every_lazy_name_in_the_package_exists_and_every_class_has_its_type_hints():
    root = Path(sac_analysis.__file__).parent
    files = [f for f in root.rglob("*.py") if "\nwith lazy_imports(" in f.read_text("utf-8")]
    assert root / "study.py" in files
    for file in files:
        module = import_module(".".join(file.relative_to(root.parent).with_suffix("").parts))
        # A class's annotations are looked up without its module's built-ins.
        namespace = {k: v for k, v in vars(module).items() if k not in module.__builtins__._imports}
        for _, kind in inspect.getmembers(module, inspect.isclass):
            if kind.__module__ == module.__name__:
                get_type_hints(kind, namespace | {"__builtins__": {**vars(builtins)}})
        for name in module.__builtins__._imports:
            getattr(module, name)
