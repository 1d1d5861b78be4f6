"""Run experiments, and join their sections into one report."""

import importlib
import sys
from pathlib import Path

import jax
import matplotlib

from experiments.course.lab import Lab
from experiments.course.report import Report

EXPERIMENTS = sorted(path.stem for path in Path(__file__).parent.glob("e[0-9][0-9]_*.py"))
# These share their compiled code, and take as long as the rest, so they get a process of their own.
ESTIMATOR_EXPERIMENTS = ("e08_preprocessing", "e09_tuning")


def run(names: list[str], lab: Lab, folder: Path) -> dict[str, Report]:
    """Run the named experiments in float64. Each one's title is the first line of its docstring."""
    matplotlib.use("agg")
    reports = {}
    for name in names:
        experiment = importlib.import_module(f"experiments.course.{name}")
        title = str(experiment.__doc__).splitlines()[0].removesuffix(".")
        print(f"{name}: {title}", file=sys.stderr, flush=True)
        reports[name] = Report(folder)
        reports[name].say(f"## {int(name[1:3])}. {title}")
        with jax.enable_x64(True):
            experiment.run(lab, reports[name])
    return reports


def write_report(reports: dict[str, Report], lab: Lab, folder: Path) -> Path:
    """Write the experiments' sections to report.md in a folder, and return that file's path."""
    paragraphs = ["# Support vector machines: results", "Errors and accuracies are in per cent."]
    stand_ins = [name for name in ("linsep", "nlinsep") if not getattr(lab, f"{name}_file")]
    if stand_ins:
        paragraphs.append(f"Stand-ins generated from seed {lab.seed}: {', '.join(stand_ins)}.")
    paragraphs += [text for name in sorted(reports) for text in reports[name].paragraphs]
    (folder / "report.md").write_text("\n\n".join(paragraphs) + "\n", encoding="utf-8")
    return folder / "report.md"
