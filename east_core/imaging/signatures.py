"""Identification of a file's format from its leading bytes."""

import re

SIGNATURE_BYTES = 1028
"""How many leading bytes `identify_format` examines."""

_SIGNATURES = {
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "GIF": rb"GIF8[79]a",
    "WEBP": rb"RIFF....WEBP",
    "BMP": rb"BM.{13}\0\0\0",
    "JPEG2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "AVIF": rb"....ftyp(m[is]f1(....){1,8})?avi[fs]",  # as the major brand or as a compatible brand
    "HEIF": rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1)",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "PDF": rb".{0,1023}%PDF-",  # PDF readers skip up to 1,023 leading bytes
}
_PATTERNS = {name: re.compile(signature, re.DOTALL) for name, signature in _SIGNATURES.items()}


def identify_format(data: bytes) -> str | None:
    """Return the format of the file that starts with `data`, such as "JPEG" or "PDF"; None if it is unsupported."""
    return next((name for name, pattern in _PATTERNS.items() if pattern.match(data)), None)
