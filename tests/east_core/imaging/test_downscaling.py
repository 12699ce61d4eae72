import numpy as np
import pytest

from east_core.imaging.downscaling import downscale_by_four, downscale_by_two


@pytest.mark.parametrize("seed", range(20))
def test_downscaling_by_four_equals_halving_twice_in_whole_blocks(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(4, 200, 2)
    pixels = rng.integers(0, 256, (height, width + 1, 3), np.uint8)[:, 1:]
    actual, expected = downscale_by_four(pixels), downscale_by_two(downscale_by_two(pixels))
    assert actual.shape == expected.shape
    assert (actual == expected)[: height // 4, : width // 4].all()


def test_last_block_ends_at_image_edge():
    pixels = np.random.default_rng(0).integers(0, 256, (23, 39, 3), np.uint8)
    assert (downscale_by_four(pixels)[-1, -1] == downscale_by_four(pixels[-4:, -4:])).all()
    assert pixels.flags.writeable
