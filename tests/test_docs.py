"""The examples in the README and the docs run, and their links lead somewhere."""

import inspect
import re
import shlex
import sys
from importlib import import_module
from pathlib import Path

import pytest

from experiments.benchmarks.__main__ import main as benchmarks
from jaxsvm.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {str(path.relative_to(ROOT / "docs")): path for path in sorted(ROOT.glob("docs/**/*.md"))}
PAGES["README.md"] = ROOT / "README.md"
# Users get these from functions, and never call them.
RESULTS = ("Model", "MulticlassModel", "Report", "FileModel")


def anchors_of(path):
    headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", PAGES)
def test_page(name, tmp_path, monkeypatch):
    text = PAGES[name].read_text(encoding="utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", text):
        path = PAGES[name].parent / target if target else PAGES[name]
        assert path.exists(), target
        assert not anchor or anchor in anchors_of(path), anchor
    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(ROOT / "data")
    scope = {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(compile(code, name, "exec"), scope)
        for command in re.findall(r"^jaxsvm (.*)", code * (language == "sh"), re.MULTILINE):
            with pytest.raises(SystemExit) as ended:  # `--version` exits by itself
                sys.exit(main(shlex.split(command, comments=True)))
            assert ended.value.code == 0, command


@pytest.mark.parametrize("module", ["", ".kernels", ".evaluation", ".io", ".plot"])
def test_the_reference_has_every_export_with_its_arguments(module):
    module, reference = import_module(f"jaxsvm{module}"), PAGES["api.md"].read_text("utf-8")
    for name in module.__all__:
        assert re.search(rf"\b{name}\b", reference), name
        if name in RESULTS or not callable(export := getattr(module, name)):
            continue
        pattern = re.compile(rf"`(?:io\.)?{name}\((.*?)\)`")
        section = next(filter(pattern.search, reference.split("\n## ")))
        listed = re.findall(r"\w+", signature := pattern.search(section)[1])
        listed += re.findall(r"`(\w+)[=`]", section) if signature.endswith("…") else []
        arguments = inspect.signature(export).parameters.values()
        assert not {p.name for p in arguments if p.kind != p.VAR_KEYWORD} - set(listed), name


def test_the_scripts_of_a_first_run_are_timed(capsys):
    benchmarks(["command", "--max-rows", "120"])
    errors = re.findall(r"([\d.]+) \|$", capsys.readouterr().out, re.MULTILINE)
    assert len(errors) == 3
    assert max(map(float, errors)) < 6


def test_a_benchmark_runs_on_generated_data(capsys):
    benchmarks(["hard-corners", "--max-rows", "120"])
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines() if "magic" in line]
    assert [row[-2] for row in rows] == [row[-3] for row in rows] != []
