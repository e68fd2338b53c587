"""`Study` as a user meets it: in a type checker, in ``help`` and at the prompt."""

import inspect
import os
import pydoc
import re
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

import sac_analysis as sac
from sac_analysis.cache import optional
from sac_analysis.settings import Keywords, Settings
from sac_analysis.simulate.example import example_files

ROOT = Path(__file__).resolve().parents[2]
METHODS = {n: m for n, m in vars(sac.Study).items() if inspect.isfunction(m) and n[0] != "_"}
RIGHT = [
    "import sac_analysis as sac",
    "study = sac.Study(sac.read('x.csv'), coverage=0.9, pins='a/*', aliases={'a': 'b'})",
    "low: float = study.replace(max_tools=3).verdict().coverage.low",
    "ready: bool = study.step(sac.Study.sides, 'model', 'a', 'b').ready",
    "version: str = sac.__version__",
    "print(" + ", ".join(f"sac.{name}" for name in sac.__all__) + ")",
]
WRONG = [
    "study.verdict().tabel",
    "sac.Study('x.csv')",
    "sac.Study(study.log, covrage=0.9)",
    "study.replace(coverage='high')",
    "study.replace(rows='best')",
    "study.sweep(3)",
    "study.sides('model', 'a', 2)",
    "study.step(sac.Study.sides, 'model')",
    "sac.load_router('x').selekt('a')",
    "sac.Studdy",
]


def test_from_a_wheel_mypy_rejects_exactly_the_wrong_lines(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    (tmp_path / "user.py").write_text("\n".join(RIGHT + WRONG))
    # Reading the other libraries' types would take most of the time.
    skip = "[mypy]\nfollow_imports = skip\n[mypy-sac_analysis.*]\nfollow_imports = normal\n"
    (tmp_path / "mypy.ini").write_text(skip)
    installed = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    command = [sys.executable, "-m", "mypy", "user.py"]
    said = subprocess.run(command, cwd=tmp_path, env=installed, capture_output=True, text=True)
    rejected = {int(line) for line in re.findall(r"^user.py:(\d+): error", said.stdout, re.M)}
    assert rejected == set(range(len(RIGHT) + 1, len(RIGHT + WRONG) + 1)), said.stdout


def test_help_documents_every_method_parameter_and_setting():
    text = pydoc.render_doc(sac.Study, renderer=pydoc.plaintext)
    assert re.search(r"verdict\(self\) -> '?Verdict'?\n.*Which tools to keep", text)
    assert [name for name in Settings.__struct_fields__ if f" {name}: " not in text] == []
    assert set(Keywords.__annotations__) == set(Settings.__struct_fields__)
    for name, method in METHODS.items():
        _, *parameters = inspect.signature(method).parameters.values()
        named = [p.name for p in parameters if p.kind != p.VAR_KEYWORD]
        assert method.__doc__ and all(f"{p}: " in method.__doc__ for p in named), name


def test_results_print_in_a_few_lines(tmp_path):
    for name, text in example_files(0, 300).items():
        (tmp_path / name).write_text(text, "utf-8")
    study = sac.Study(sac.read(tmp_path))
    results = [optional(getattr(study, name)) for name in ("verdict", "usage", "sweep", "changes")]
    results += [study, study.compare("variant", "prompt_v1", "prompt_v2")]
    assert max(len(repr(result)) for result in results) < 600
    assert "table=<DataFrame " in repr(study.verdict())


def test_the_version_is_the_projects(sac_command):
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert (sac.__version__, sac_command("--version")) == (version, (0, f"sac {version}\n", ""))
