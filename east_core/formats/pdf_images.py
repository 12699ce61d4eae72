"""An image as a page of a PDF, without loss. JPEG, JPEG 2000 and PNG data are embedded as they are."""

import io
import struct
from collections import defaultdict

import pikepdf
from pikepdf import Dictionary, Matrix, Name
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from east_core.imaging.limits import DEFAULT_DPI
from east_core.imaging.pdf_resolution import POINTS_PER_INCH
from east_core.imaging.raster import RasterImage, StoredImage, get_declared_dpi, translate_decoder_errors
from east_core.imaging.tiff import TiffDocument

_MIN_PLAUSIBLE_DPI, _MAX_PLAUSIBLE_DPI = 50, 4800
_MAX_PAGE_POINTS = 14_400
_COLOR_SPACES = {"1": Name.DeviceGray, "L": Name.DeviceGray, "RGB": Name.DeviceRGB, "CMYK": Name.DeviceCMYK}
_PROFILE_COLOR_SPACES = {b"GRAY": (Name.DeviceGray, 1), b"RGB ": (Name.DeviceRGB, 3), b"CMYK": (Name.DeviceCMYK, 4)}
# By EXIF orientation: the matrix from the stored image to the displayed one, both as the unit square.
_ORIENTATION_MATRICES = {
    1: Matrix(1, 0, 0, 1, 0, 0),
    2: Matrix(-1, 0, 0, 1, 1, 0),
    3: Matrix(-1, 0, 0, -1, 1, 1),
    4: Matrix(1, 0, 0, -1, 0, 1),
    5: Matrix(0, -1, -1, 0, 1, 1),
    6: Matrix(0, -1, 1, 0, 0, 1),
    7: Matrix(0, 1, 1, 0, 0, 0),
    8: Matrix(0, 1, -1, 0, 1, 0),
}


def add_image_page(
    pdf: pikepdf.Pdf, document: RasterImage | TiffDocument, page_index: int
) -> tuple[pikepdf.Page, tuple[int, int]]:
    """Append a page of the image file `document` to `pdf`, and return it with its displayed size in pixels.

    Raises:
        FileError: The page is corrupt or over the document's limits.
    """
    stored = document.open_stored_image(page_index)
    with translate_decoder_errors():
        stream = _embed_stored_image(pdf, stored) if stored else None
    if stored and stream is not None:
        width, height, orientation = stored.header
        if profile := stored.image.info.get("icc_profile"):
            _set_color_profile(pdf, stream, profile)
    else:  # transparency, more than 8 bits, or another color model
        pixels = document.decode(page_index)
        is_gray = (pixels == pixels[..., :1]).all()
        image = Image.fromarray(pixels[..., 0] if is_gray else pixels)
        stream, (width, height), orientation = _embed_pixels(pdf, image), image.size, 1
    declared_dpi = get_declared_dpi(stored.image) if stored else 0
    dpi = declared_dpi if _MIN_PLAUSIBLE_DPI <= declared_dpi <= _MAX_PLAUSIBLE_DPI else DEFAULT_DPI
    scale = min(POINTS_PER_INCH / round(dpi), _MAX_PAGE_POINTS / max(width, height))
    matrix = _ORIENTATION_MATRICES[orientation] @ Matrix().scaled(width * scale, height * scale)
    page = Dictionary(
        Type=Name.Page,
        MediaBox=[0, 0, width * scale, height * scale],
        Resources=Dictionary(XObject=Dictionary(Image=stream)),
        Contents=pdf.make_stream(b"q %s cm /Image Do Q" % matrix.encode()),
    )
    pdf.pages.append(pikepdf.Page(pdf.make_indirect(page)))
    return pdf.pages[page_index], (width, height)


def _embed_stored_image(pdf: pikepdf.Pdf, stored: StoredImage) -> pikepdf.Stream | None:
    """Return the image object for `stored`, or None if PDF cannot represent its pixels as they are."""
    image = stored.image
    if image.format == "JPEG":
        stream = _make_image_stream(pdf, image, stored.data, Name.DCTDecode)
        if image.mode == "CMYK":
            stream.Decode = [1, 0] * 4  # Adobe's convention, which Pillow assumes too
        return stream
    if image.mode not in ("1", "L", "P", "RGB") or image.has_transparency_data:
        return None
    if image.format == "JPEG2000" and image.mode != "P":
        return _make_image_stream(pdf, image, stored.data, Name.JPXDecode)
    if image.format == "PNG" and not image.info.get("interlace"):
        return _embed_png(pdf, image, stored.data)
    return _embed_pixels(pdf, image)


def _embed_pixels(pdf: pikepdf.Pdf, image: Image.Image) -> pikepdf.Stream:
    buffer = io.BytesIO()
    if image.mode != "1":
        image.save(buffer, "PNG")
        return _embed_png(pdf, image, buffer.getvalue())
    # In a fax, a zero bit is white.
    ImageOps.invert(image).save(buffer, "TIFF", compression="group4", strip_size=1 << 40)
    tags = TiffImagePlugin.TiffImageFile(io.BytesIO(buffer.getvalue())).tag_v2
    [offset], [size] = tags[ExifTags.Base.StripOffsets], tags[ExifTags.Base.StripByteCounts]
    stream = _make_image_stream(pdf, image, buffer.getvalue()[offset : offset + size], Name.CCITTFaxDecode)
    stream.DecodeParms = Dictionary(K=-1, Columns=image.width, Rows=image.height)
    return stream


def _embed_png(pdf: pikepdf.Pdf, image: Image.Image, data: bytes) -> pikepdf.Stream:
    """Return the image object for `data`, the PNG file of `image`. PDF has PNG's compression and predictors."""
    chunks, offset = defaultdict(list), len(b"\x89PNG\r\n\x1a\n")
    while offset < len(data) and b"IEND" not in chunks:
        size, kind = struct.unpack_from(">I4s", data, offset)
        chunks[kind].append(data[offset + 8 : offset + 8 + size])
        offset += 12 + size  # with the size, the kind and the checksum
    stream = _make_image_stream(pdf, image, b"".join(chunks[b"IDAT"]), Name.FlateDecode)
    stream.BitsPerComponent = bit_depth = chunks[b"IHDR"][0][8]
    stream.DecodeParms = Dictionary(
        Predictor=15, Colors=len(image.getbands()), BitsPerComponent=bit_depth, Columns=image.width
    )
    if image.mode == "P":
        [palette] = chunks[b"PLTE"]
        stream.ColorSpace = [Name.Indexed, Name.DeviceRGB, len(palette) // 3 - 1, palette]
    return stream


def _make_image_stream(pdf: pikepdf.Pdf, image: Image.Image, data: bytes, compression: Name) -> pikepdf.Stream:
    return pdf.make_stream(
        data,
        Subtype=Name.Image,
        Width=image.width,
        Height=image.height,
        ColorSpace=_COLOR_SPACES.get(image.mode, Name.DeviceRGB),
        BitsPerComponent=1 if image.mode == "1" else 8,
        Filter=compression,
    )


def _set_color_profile(pdf: pikepdf.Pdf, stream: pikepdf.Stream, profile: bytes) -> None:
    """Attach the ICC `profile`, unless it is for another color space, as it may be after an editor's conversion."""
    color_space, component_count = _PROFILE_COLOR_SPACES.get(profile[16:20], (None, 0))
    if stream.ColorSpace == color_space:
        stream.ColorSpace = [Name.ICCBased, pdf.make_stream(profile, N=component_count)]
