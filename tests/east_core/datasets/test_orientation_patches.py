from dataclasses import replace

import numpy as np
import pytest
import torch

from east_core.datasets.orientation_patches import UNKNOWN_LABEL, extract_labeled_patches
from east_core.datasets.synth import Kind, render_sample
from east_core.model.orientation import SCRIPTS
from east_core.model.orientation_network import load_orientation_network
from east_core.model.orientation_training import PatchTensors, measure_accuracy
from tests.support.labels import make_sample

WIDE, TALL = (10, 10, 110, 40), (10, 10, 40, 150)


@pytest.mark.parametrize(
    ("bounds", "text", "rotation", "script"),
    [
        (WIDE, "Total", 0, "latin"),
        (WIDE, "12.50", 0, None),
        (WIDE, "", 0, None),
        (WIDE, "Arabic,سلم", 0, "arabic"),
        (TALL, "1", 3, None),
        (TALL, "日本語", 3, "cjk"),
        (TALL, "Total", UNKNOWN_LABEL, "latin"),
    ],
)
def test_labels_follow_box_shape_and_transcription(bounds, text, rotation, script):
    result = extract_labeled_patches(make_sample("a", [(bounds, text, False)]), np.random.default_rng(0), 2)
    assert result.rotations.tolist() == [rotation] * 2
    assert result.scripts.tolist() == [SCRIPTS.index(script) if script else UNKNOWN_LABEL] * 2


def test_ignored_and_unlabelable_words_give_no_patches():
    sample = make_sample("a", [(WIDE, "Total", True), (TALL, "", False), ((0, 0, 20, 3), "tiny", False)])
    assert len(extract_labeled_patches(sample, np.random.default_rng(0), 10).patches) == 0


def test_labels_of_rendered_signs_agree_with_bundled_classifier():
    samples = [render_sample(seed, size=512, kinds=[Kind.SIGN]) for seed in range(12)]
    samples = [replace(sample, ignored=sample.ignored | [len(text) < 3 for text in sample.texts]) for sample in samples]
    images = [extract_labeled_patches(sample, np.random.default_rng(0), 30) for sample in samples]
    data = PatchTensors(*(torch.from_numpy(np.concatenate(column)) for column in zip(*images, strict=True)))

    accuracy = measure_accuracy(load_orientation_network(), data)

    assert accuracy.rotation > 0.9
    assert accuracy.script > 0.8
