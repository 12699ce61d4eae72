import io

import numpy as np
import pytest
import tifffile

from east_core import ErrorCode, FileError, Limits
from east_core.imaging.decoding import decode_image, open_document, read_header
from tests.support.pages import RenderedPage

RGB = RenderedPage(200, 120).fill(20).pixels
RGB[:40, :, 0] = 30


def encode_tiff(*pages):
    """Return a TIFF of `pages`, each a pair of samples and `TiffWriter.write` options."""
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for samples, options in pages:
            writer.write(samples, metadata=None, **{"photometric": "rgb"} | options)
    return file.getvalue()


def scale_to_bits(pixels, bit_count):
    return (pixels / 255 * (2**bit_count - 1)).round().astype(np.uint16)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert np.abs(actual - expected.astype(int)).max() <= 1


@pytest.mark.parametrize("bit_count", [10, 12, 14])
@pytest.mark.parametrize("is_planar", [False, True])
def test_packed_color_samples(bit_count, is_planar):
    samples = scale_to_bits(RGB.transpose(2, 0, 1).copy() if is_planar else RGB, bit_count)
    data = encode_tiff((samples, {"bitspersample": bit_count, "planarconfig": "separate" if is_planar else "contig"}))
    assert_close(decode_image(data), RGB)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_float_color_samples(dtype):
    assert_close(decode_image(encode_tiff(((RGB / 255).astype(dtype), {"compression": "lzw", "predictor": 3}))), RGB)


def test_orientation_applies_to_float_samples():
    data = encode_tiff((RGB.astype(np.float32), {"extratags": [(274, "H", 1, 6)]}))
    assert_close(decode_image(data), np.rot90(RGB, -1))
    assert read_header(data) == (120, 200, 6)


def test_alpha_applies_to_float_samples():
    black_text = np.dstack([np.zeros_like(RGB), 255 - RGB[..., 1]]).astype(np.float32)
    assert_close(decode_image(encode_tiff((black_text, {"extrasamples": ["unassalpha"]}))), RGB[..., [1, 1, 1]])


@pytest.mark.parametrize("step", [1, -1])
def test_pages_may_differ_in_layout(step):
    gray, gray_ramp = RGB[..., 1], np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1))
    pages = [
        (scale_to_bits(RGB, 12), {"bitspersample": 12}),
        (scale_to_bits(255 - gray, 10), {"bitspersample": 10, "photometric": "miniswhite"}),
        (gray, {"photometric": "palette", "colormap": gray_ramp}),
        (RGB, {"compression": "lzw"}),
    ]
    document = open_document(encode_tiff(*pages[::step]))
    assert document.page_count == 4
    for page_index, expected in enumerate([RGB, RGB[..., [1, 1, 1]], RGB[..., [1, 1, 1]], RGB][::step]):
        assert_close(document.decode(page_index), expected)


@pytest.mark.parametrize(
    ("samples", "options", "limits", "expected_code"),
    [
        (np.zeros((8, 8), np.complex64), {"photometric": "minisblack"}, Limits(), ErrorCode.UNSUPPORTED_FORMAT),
        (np.zeros((8, 8, 3), np.float32), {"photometric": "cielab"}, Limits(), ErrorCode.UNSUPPORTED_FORMAT),
        (np.zeros((80, 80, 3), np.float32), {}, Limits(max_pixels=6000), ErrorCode.TOO_MANY_PIXELS),
    ],
)
def test_error_codes(samples, options, limits, expected_code):
    with pytest.raises(FileError) as caught:
        open_document(encode_tiff((samples, options)), limits=limits).decode(0)
    assert caught.value.code == expected_code


def test_truncated_float_tiff_is_corrupt():
    with pytest.raises(FileError) as caught:
        decode_image(encode_tiff((RGB.astype(np.float32), {}))[:-1000])
    assert caught.value.code == ErrorCode.CORRUPT


def test_files_from_another_writer_decode_to_same_image(shared_directory):
    documents = [open_document(path.read_bytes()) for path in sorted(shared_directory.glob("format_files/*.tif"))]
    pages = [document.decode(page_index) for document in documents for page_index in range(document.page_count)]
    assert len(pages) == 9
    assert max(np.abs(pixels - pages[0].astype(int)).mean() for pixels in pages) < 5  # one page has a palette
