"""The examples in the README and the docs run, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest

from experiments.benchmarks.__main__ import main as benchmarks
from jaxsvm.cli import main

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}


@pytest.mark.parametrize("name", PAGES)
def test_page(name, tmp_path, monkeypatch):
    text = PAGES[name].read_text(encoding="utf-8")
    for target in re.findall(r"\]\((?!http|#)([^)#]+)", text):
        assert (PAGES[name].parent / target).exists(), target
    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(ROOT / "data")
    scope = {}
    for language, code in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(compile(code, name, "exec"), scope)
        for command in re.findall(r"^jaxsvm (.*)", code * (language == "sh"), re.MULTILINE):
            assert main(shlex.split(command, comments=True)) == 0, command


def test_the_reference_names_every_export():
    import jaxsvm

    reference = PAGES["api.md"].read_text(encoding="utf-8")
    for module in (jaxsvm, jaxsvm.kernels, jaxsvm.io, jaxsvm.plot):
        assert not [name for name in module.__all__ if not re.search(rf"\b{name}\b", reference)]


def test_the_scripts_of_a_first_run_are_timed(capsys):
    benchmarks(["command", "--max-rows", "120"])
    output = capsys.readouterr().out
    assert "| median |" in output
    assert max(map(float, re.findall(r"([\d.]+) for", output))) < 6


def test_a_benchmark_runs_on_generated_data(capsys):
    benchmarks(["hard-corners", "--max-rows", "120"])
    rows = [line.split("|") for line in capsys.readouterr().out.splitlines() if "magic" in line]
    assert [row[-2] for row in rows] == [row[-3] for row in rows] != []
