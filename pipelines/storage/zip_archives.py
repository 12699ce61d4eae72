"""Zip archives with the member names that their authors meant."""

import zipfile
from typing import BinaryIO

_UTF8_FLAG = 0x800


def open_zip(stream: BinaryIO) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(stream)
    for member in archive.infolist():
        if not member.flag_bits & _UTF8_FLAG:
            member.filename = repair_member_name(member.filename)
            archive.NameToInfo[member.filename] = member
    return archive


def repair_member_name(name: str) -> str:
    """Undo the decoding of a UTF-8 name as code page 437. Linux's `zip` writes UTF-8 without setting its flag."""
    try:
        return name.encode("cp437").decode()
    except UnicodeError:
        return name
