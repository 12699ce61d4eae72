import io
import pickle
import struct
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pypdfium2 as pdfium
import pytest
from PIL import Image, ImageOps

from east_core import ErrorCode, FileError, Limits
from east_core.imaging import color
from east_core.imaging.decoding import decode_image, has_image_signature, open_document, read_header
from tests.support.pages import RenderedPage, encode_pil_image

IMAGE = RenderedPage(200, 120).fill(20).image
GRAY = np.array(IMAGE.convert("L"))
TEXT_MASK = GRAY < 40


def assert_image_close(pixels, expected, tolerance=6):
    expected = np.array(expected.convert("RGB"))
    assert (pixels.shape, pixels.dtype) == (expected.shape, np.uint8)
    assert np.abs(pixels - expected.astype(int)).mean() < tolerance


def get_error_code(data, **options):
    with pytest.raises(FileError) as caught:
        open_document(data, **options).decode(0)
    return caught.value.code


def encode_pages(image_format, count=3, **options):
    first, *rest = (Image.new("L", (60 + 10 * k, 50), 40 * k % 256) for k in range(count))
    return encode_pil_image(first, image_format, save_all=True, append_images=rest, **options)


@pytest.mark.parametrize(
    ("image_format", "modes"),
    [
        ("JPEG", "RGB L CMYK"),
        ("PNG", "RGB RGBA L LA P 1"),
        ("TIFF", "RGB RGBA L CMYK YCbCr P 1 F I"),
        ("WEBP", "RGB RGBA"),
        ("AVIF", "RGB"),
        ("BMP", "RGB P 1"),
        ("GIF", "P L"),
        ("JPEG2000", "RGB L"),
    ],
)
def test_all_formats_and_modes_decode_to_same_image(image_format, modes):
    for mode in modes.split():
        data = encode_pil_image(IMAGE.convert(mode, dither=Image.Dither.NONE), image_format)
        assert has_image_signature(data[:1028])
        assert_image_close(decode_image(data), IMAGE, 10)


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation(image_format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(encode_pil_image(IMAGE, "PNG", exif=exif))))
    data = encode_pil_image(IMAGE, image_format, exif=exif)
    assert_image_close(decode_image(data), expected)
    assert read_header(data) == (*expected.size, orientation)


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"keep_rgb": True}, {"comment": b"\xff\xd9"}])
def test_jpeg_may_have_trailing_data_but_not_be_truncated(options):
    data = encode_pil_image(IMAGE, "JPEG", **options)
    assert_image_close(decode_image(data + b"trailer"), IMAGE)
    assert get_error_code(data[:-200]) == ErrorCode.CORRUPT


def test_corrupt_exif_block_is_ignored():
    assert_image_close(decode_image(encode_pil_image(IMAGE, "JPEG", exif=b"Exif\0\0nonsense")), IMAGE)


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("bits", [12, 14, 16])
def test_high_bit_depth_is_scaled_to_full_range(suffix, channels, bits):
    samples = np.dstack([GRAY.astype(np.uint16) << (bits - 8)] * channels)
    assert_image_close(decode_image(cv2.imencode(suffix, samples)[1].tobytes()), IMAGE)


@pytest.mark.parametrize("gray_levels", [(0,), (255,), (128,), (200,), (0, 255)])
def test_text_of_any_gray_level_contrasts_with_transparent_background(gray_levels):
    foreground = np.hstack([np.full_like(GRAY, gray) for gray in gray_levels])
    alpha, is_text = np.tile(255 - GRAY, len(gray_levels)), np.tile(TEXT_MASK, len(gray_levels))
    pixels = decode_image(encode_pil_image(Image.fromarray(np.dstack([foreground, alpha])), "PNG"))[..., 0].astype(int)
    assert np.abs(pixels[is_text] - pixels[0, 0]).min() > 90


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_alpha_that_is_zero_throughout_means_opaque(image_format):
    image = IMAGE.copy()
    image.putalpha(0)
    assert_image_close(decode_image(encode_pil_image(image, image_format)), IMAGE, 1)


def test_bmp_with_unused_alpha_is_not_blank(shared_directory, detector):
    assert len(detector.detect(shared_directory / "format_files/zero_alpha.bmp")[0].quads)


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "RGBA", "I;16"])
def test_conversion_in_bands_equals_conversion_at_once(monkeypatch, mode):
    image = Image.fromarray(GRAY // np.arange(1, 121, dtype=np.uint8)[:, None]).convert(mode)
    if mode == "RGBA":
        image.putalpha(Image.fromarray(255 - GRAY))
    data = encode_pil_image(image, "PNG")
    expected = decode_image(data)
    monkeypatch.setattr(color, "BAND_PIXELS", 7 * image.width)
    assert np.array_equal(decode_image(data), expected)


@pytest.mark.parametrize(("dpi", "size"), [((204, 98), (200, 250)), ((100, 200), (400, 120)), ((204, 196), (200, 120))])
def test_fax_is_resampled_to_square_pixels(dpi, size):
    data = encode_pil_image(IMAGE.convert("1"), "TIFF", dpi=dpi, compression="group4")
    assert decode_image(data).shape[1::-1] == read_header(data)[:2] == size


@pytest.mark.parametrize(
    ("image_format", "options"), [("TIFF", {}), ("TIFF", {"compression": "tiff_lzw"}), ("PDF", {})]
)
def test_pages_decode_in_any_order_from_many_threads(image_format, options):
    document = pickle.loads(pickle.dumps(open_document(encode_pages(image_format, 6, **options), dpi=72)))
    page_indices = np.random.default_rng(0).integers(0, document.page_count, 200).tolist()
    with ThreadPoolExecutor(8) as pool:
        actual = [(pixels.shape[1], pixels[20, 20, 0]) for pixels in pool.map(document.decode, page_indices)]
    assert actual == [(60 + 10 * k, 40 * k) for k in page_indices]


@pytest.mark.parametrize("image_format", ["GIF", "WEBP", "PNG", "MPO"])
def test_additional_frames_are_not_pages(image_format):
    data = encode_pil_image(IMAGE, image_format, save_all=True, append_images=[ImageOps.invert(IMAGE)])
    assert open_document(data).page_count == 1
    assert_image_close(decode_image(data), IMAGE)


def test_tiff_thumbnail_is_not_a_page():
    thumbnail = IMAGE.reduce(4)
    thumbnail.encoderinfo = {"tiffinfo": {254: 1}}
    assert (
        open_document(
            encode_pil_image(IMAGE, "TIFF", save_all=True, append_images=[thumbnail, IMAGE.copy()])
        ).page_count
        == 2
    )


def test_tiff_page_error_does_not_affect_other_pages(detector):
    compression_none, unknown = (struct.pack("<HHIH", 259, 3, 1, method) for method in (1, 999))
    before, between, after, rest = encode_pages("TIFF").split(compression_none)
    data = before + compression_none + between + unknown + after + compression_none + rest
    rows = list(detector.rows(data))
    assert [(row["page"], row["width"], row["error_code"]) for row in rows] == [
        (0, 60, None),
        (1, None, "unsupported_format"),
        (2, 80, None),
    ]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_truncated_tiff_returns_complete_pages_and_error_rows(detector):
    data = encode_pages("TIFF", 4)
    codes = [row["error_code"] for row in detector.rows(data[: len(data) * 6 // 10])]
    assert codes[:2] == [None, None]
    assert set(codes[2:]) == {"corrupt"}


def test_oversized_pdf_page_does_not_affect_other_pages(detector):
    pdf, file = pdfium.PdfDocument.new(), io.BytesIO()
    for side in (72, 14_400, 144):
        pdf.new_page(side, side)
    pdf.save(file)
    pdf.close()
    rows = list(detector.rows(file.getvalue()))
    assert [(row["page"], row["width"], row["dpi"], row["error_code"]) for row in rows] == [
        (0, 200, 200, None),
        (1, None, None, "too_many_pixels"),
        (2, 400, 200, None),
    ]


def test_limits_are_checked_before_decoding():
    header_only = encode_pil_image(IMAGE, "PNG")[:60]
    assert get_error_code(header_only) == ErrorCode.CORRUPT
    assert get_error_code(header_only, limits=Limits(max_pixels=1000)) == ErrorCode.TOO_MANY_PIXELS
    assert get_error_code(header_only, limits=Limits(max_bytes=10)) == ErrorCode.TOO_MANY_BYTES
    for image_format in ("TIFF", "PDF"):
        assert get_error_code(encode_pages(image_format), limits=Limits(max_pages=2)) == ErrorCode.TOO_MANY_PAGES
        assert open_document(encode_pages(image_format), limits=Limits(max_pages=3)).page_count == 3


@pytest.mark.parametrize("data", [b"<html>", b"BMW owners' manual, in plain text", b"%!PS-Adobe-3.0 EPSF-3.0"])
def test_unknown_signature_is_unsupported_format(data):
    assert get_error_code(data) == ErrorCode.UNSUPPORTED_FORMAT


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "JPEG2000", "TIFF", "PDF"])
def test_corrupt_input_decodes_or_raises_file_error(image_format):
    rng, valid_data = np.random.default_rng(0), encode_pil_image(IMAGE, image_format)
    assert get_error_code(valid_data[: len(valid_data) // 2]) == ErrorCode.CORRUPT
    for _ in range(30):
        data = np.frombuffer(valid_data, np.uint8).copy()
        data[rng.integers(0, 300, 3)] = rng.integers(0, 256, 3)
        try:
            pixels = open_document(data.tobytes(), limits=Limits(max_pixels=10**6)).decode(0)
        except FileError:
            continue
        assert (pixels.shape[2], pixels.dtype) == (3, np.uint8)
