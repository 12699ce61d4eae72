"""Benchmark inputs for each typical input class."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.harness import list_icdar_images
from tests.support.pages import RenderedPage


@dataclass(frozen=True)
class BenchmarkInput:
    name: str
    files: list[Path]
    words: np.ndarray | None = None
    """The ground truth quads, if the input is a single rendered page."""


def write_photos(work_directory: Path, name: str, size: tuple[int, int], count: int) -> BenchmarkInput:
    """Write `count` center crops of ICDAR 2015 test photos, resized to `size`."""
    files = [work_directory / f"{size[0]}-{k}.jpg" for k in range(count)]
    for source, file in zip(list_icdar_images(count), files, strict=True):
        Image.open(source).resize(size, Image.Resampling.LANCZOS, (160, 0, 1120, 720)).save(file, quality=90)
    return BenchmarkInput(name, files)


def write_page(work_directory: Path, name: str, size: tuple[int, int], text_px: int, spacing: float) -> BenchmarkInput:
    sheet = RenderedPage(*size, seed=7, font="DejaVuSerif.ttf")
    sheet.fill(text_px, (size[0] // 12, size[1] // 16, size[0] * 11 // 12, size[1] * 15 // 16), spacing)
    sheet.image.convert("L").save(file := work_directory / f"page-{size[0]}x{size[1]}.png")
    return BenchmarkInput(f"{name}, {len(sheet.quads):,} words", [file], sheet.quads)


def write_pdf(work_directory: Path, pages: int) -> BenchmarkInput:
    """Write a PDF of letter-size scans at 200 dpi, with one image object per page."""
    scans = [
        RenderedPage(1700, 2200, seed).fill(28, (150, 150, 1550, 2050), 1.7).image.convert("L") for seed in range(5)
    ]
    first, *rest = (scans[k % len(scans)].copy() for k in range(pages))
    first.save(file := work_directory / f"{pages}-pages.pdf", save_all=True, append_images=rest, resolution=200)
    return BenchmarkInput(f"PDF of {pages} pages", [file])
