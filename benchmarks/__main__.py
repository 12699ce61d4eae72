"""Print the table of the named areas, or of all but those that are slow or need a GPU, as Markdown."""

import argparse
import os
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.harness import SIZE_VARIABLE, Comparison

AREAS = ["api", "nms", "orientation", "host", "detect", "batch", "serve", "prepare", "synth", "evaluate", "training"]
SLOW_AREAS = ["batch_scale", "coco_text", "serve_memory", "recognition", "gpu", "gpu_training"]
SLOW_AREAS += ["blur", "report", "documents", "convert_scale", "large_pages", "scans"]


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _format_row(row: Comparison) -> str:
    cells = (
        row.case,
        f"{_format_number(row.value)} {row.unit}",
        f"{row.baseline_name}: {_format_number(row.baseline)}",
        f"{_format_number(row.ratio)}x",
        _format_number(row.peak_mb) if row.peak_mb else "",
        row.note,
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("areas", nargs="*", metavar="AREA", help=", ".join(AREAS + SLOW_AREAS))
    parser.add_argument("--size", type=float, default=1, help="a factor on the file counts of the longer jobs")
    arguments = parser.parse_args()
    areas, os.environ[SIZE_VARIABLE] = arguments.areas or AREAS, str(arguments.size)
    if unknown := set(areas) - {*AREAS, *SLOW_AREAS}:
        parser.error(f"no such area: {', '.join(unknown)}")
    for area in areas:
        print(f"\n### {area}\n\n| Case | east | Baseline | Ratio | Peak MB | Note |\n|---|---|---|---|---|---|")
        with tempfile.TemporaryDirectory(prefix="east-") as work_directory:
            for row in import_module(f"benchmarks.{area}").run(Path(work_directory)):
                print(_format_row(row), flush=True)


if __name__ == "__main__":
    main()
