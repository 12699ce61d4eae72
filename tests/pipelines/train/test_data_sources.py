from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest

from east_core.errors import EastError
from pipelines.dataset import write_dataset
from pipelines.train.data_sources import open_sources
from pipelines.train.recipe import load_recipe


def test_data_argument_selects_source_by_name(rendered_dataset):
    recipe, uri = load_recipe("small"), rendered_dataset.location.uri
    Path("split=train").symlink_to(uri)
    assert [source.weight for source in open_sources(recipe, [uri, f"rendered={uri}", "split=train"])] == [1, 0.5, 1]
    with pytest.raises(EastError, match="no source scans"):
        open_sources(recipe, [f"scans={uri}"])


def test_preview_writes_grid_of_crops(east, rendered_dataset):
    result = east("preview", rendered_dataset.location, "--count", 4, "--set", "crop_size=128", "-o", "sheets/a.PNG")
    assert result.exit_code == 0, result.stderr
    assert cv2.imread(result.stdout.strip()).shape == (2 * 156, 2 * 136, 3)
    assert east("preview", rendered_dataset.location, "-o", "sheets").exit_code == 2


@pytest.mark.parametrize("ignored_count", [0, 1])
def test_dataset_without_words_is_rejected_unless_mixed(east, rendered_dataset, ignored_count):
    sample = rendered_dataset.get_sample(0)
    labels = {"quads": sample.quads[:ignored_count], "texts": sample.texts[:ignored_count]}
    write_dataset([replace(sample, ignored=np.ones(ignored_count, bool), **labels)], "unlabeled")
    result = east("train", "finetune", "--data", "unlabeled", "-o", "run")
    assert result.exit_code == 1
    assert "no labeled words" in result.stderr
    assert not Path("run").exists()
    assert len(open_sources(load_recipe("finetune"), ["unlabeled", rendered_dataset.location.uri])) == 2
