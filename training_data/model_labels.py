"""Model-labels the first page of each scan. Usage: python -m training_data.model_labels FILES... --output DIRECTORY

A box of east that RapidOCR's recognizer reads with confidence is a word. A region where neither the recognizer nor
RapidOCR's detector finds text is background. The rest is ignored. Pages are cut into tiles, which decode faster.
"""

import itertools
import math
import multiprocessing
import os
from functools import cache, partial
from pathlib import Path
from typing import Annotated, NamedTuple

import cv2
import numpy as np
import shapely
import typer
from PIL import Image

from east_core import Detector
from east_core.geometry.polygons import compute_short_sides
from east_core.geometry.quads import quads_to_bounds
from training_data.icdar_files import IGNORED_TEXT, write_labeled_image

MIN_WORD_TEXT_SCORE, MIN_POSSIBLE_TEXT_SCORE = 0.9, 0.7
MAX_TILE_PX = 1400
MIN_TILE_STD = 2  # gray levels; a more uniform tile teaches nothing


class Observation(NamedTuple):
    """east's N boxes with what the recognizer reads in them, and the lines of RapidOCR's detector."""

    quads: np.ndarray
    texts: list[str]
    text_scores: np.ndarray
    lines: np.ndarray


@cache
def load_models():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from rapidocr import RapidOCR

    cv2.setNumThreads(0)
    parameters = {
        "Global.use_cls": False,
        "Global.use_rec": False,
        "Global.log_level": "critical",
        "Global.max_side_len": 1600,
        "EngineConfig.onnxruntime.intra_op_num_threads": 1,
        "EngineConfig.onnxruntime.enable_cpu_mem_arena": True,
        "Det.limit_side_len": 512,
        "Rec.rec_img_shape": [3, 48, 32],
    }
    return Detector(engine="onnx", threads=1), RapidOCR(params=parameters)


def observe_first_page(file: Path) -> tuple[np.ndarray, Observation]:
    detector, rapidocr = load_models()
    pixels = detector.open_document(file).decode_at_full_resolution(0).pixels
    page = next(detector.pages(pixels))
    lines = rapidocr(cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR)).boxes
    results = [rapidocr.recognize_txt([cv2.cvtColor(crop, cv2.COLOR_RGB2BGR)]) for crop in page.crops(48, 0.1)]
    texts, text_scores = [result.txts[0].strip() for result in results], [result.scores[0] for result in results]
    lines = np.empty((0, 4, 2)) if lines is None else lines
    return pixels, Observation(page.quads.astype(float), texts, np.array(text_scores), np.array(lines, float))


def assign_labels(observation: Observation) -> tuple[np.ndarray, list[str]]:
    """Return the quads of the words and of the ignored regions, and their texts."""
    quads, texts, text_scores, lines = observation
    boxes, line_boxes = shapely.convex_hull(shapely.polygons(quads)), shapely.convex_hull(shapely.polygons(lines))
    heights, lengths = compute_short_sides(quads), np.array([sum(map(str.isalnum, text)) for text in texts], int)
    is_in_line = shapely.area(shapely.intersection(boxes, shapely.union_all(line_boxes))) > 0.3 * shapely.area(boxes)
    is_word = (text_scores >= MIN_WORD_TEXT_SCORE) & (lengths >= np.where(is_in_line, 1, 3))
    is_word &= ~find_uncertain_boundaries(boxes, heights, texts)
    # A speck is often read as one character, but is smaller than the page's words.
    is_text_size = heights >= 0.6 * np.median(heights[is_word]) if is_word.any() else False
    may_be_text = is_in_line | ((text_scores >= MIN_POSSIBLE_TEXT_SCORE) & (lengths >= np.where(is_text_size, 1, 3)))

    missed_parts = shapely.get_parts(
        shapely.difference(line_boxes, shapely.union_all(shapely.buffer(boxes, heights / 2)))
    )
    rectangles = shapely.oriented_envelope(missed_parts[shapely.area(missed_parts) > 30])
    missed_quads = shapely.get_coordinates(rectangles).reshape(-1, 5, 2)[:, :4]
    kept = np.flatnonzero(is_word | may_be_text)
    labels = [texts[index] if is_word[index] else IGNORED_TEXT for index in kept]
    return np.concatenate([quads[kept], missed_quads]), labels + [IGNORED_TEXT] * len(missed_quads)


def find_uncertain_boundaries(boxes: np.ndarray, heights: np.ndarray, texts: list[str]) -> np.ndarray:
    """Return the mask of the boxes that may hold two words, or part of one: labels must not repeat those errors."""
    is_uncertain = np.array([" " in text for text in texts], bool)
    centers = shapely.get_coordinates(shapely.centroid(boxes))
    for first, second in shapely.STRtree(boxes).query(boxes, "dwithin", heights / 2).T:
        offset_x, offset_y = centers[second] - centers[first]
        if offset_x > 0 and abs(offset_y) < heights[first] / 2:
            overlaps = boxes[first].intersection(boxes[second]).area > 0.15 * heights[first] ** 2
            may_be_one_number = texts[first].rstrip(".,")[-1:].isdigit() and texts[second].lstrip(".,")[:1].isdigit()
            is_uncertain[[first, second]] |= overlaps or may_be_one_number
    return is_uncertain


def label_file(file: Path, output: Path) -> None:
    pixels, observation = observe_first_page(file)
    quads, texts = assign_labels(observation)
    bounds, image = quads_to_bounds(quads), Image.fromarray(pixels)
    edges = [np.linspace(0, side, math.ceil(side / MAX_TILE_PX) + 1).astype(int).tolist() for side in image.size]
    for (left, right), (top, bottom) in itertools.product(*map(itertools.pairwise, edges)):
        if pixels[top:bottom:2, left:right:2, 1].std() < MIN_TILE_STD:
            continue
        is_visible = (bounds[:, 2:] > (left + 2, top + 2)).all(1) & (bounds[:, :2] < (right - 2, bottom - 2)).all(1)
        is_whole = (bounds[:, :2] >= (left, top)).all(1) & (bounds[:, 2:] <= (right, bottom)).all(1)
        tile_quads = quads[is_visible].clip((left, top), (right, bottom)) - (left, top)
        tile_texts = [texts[index] if is_whole[index] else IGNORED_TEXT for index in np.flatnonzero(is_visible)]
        tile = image.crop((left, top, right, bottom))
        write_labeled_image(output, f"{file.stem}_{left}_{top}", tile, tile_quads, tile_texts)


def label_files(files: list[Path], output: Annotated[Path, typer.Option()]) -> None:
    with multiprocessing.Pool() as pool:
        pool.map(partial(label_file, output=output), files, chunksize=1)


if __name__ == "__main__":
    typer.run(label_files)
