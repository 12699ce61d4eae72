"""hOCR 1.2 and ALTO 4.4. Coordinates are the rows' pixels."""

import cmath
import math
import re
from collections.abc import Iterable, Sequence
from itertools import chain

from lxml import etree

from east_core.detection.rows import Row
from east_core.formats.words import Line, Word, group_words, is_right_to_left

_XHTML_NAMESPACE = "http://www.w3.org/1999/xhtml"
_ALTO_NAMESPACE = "http://www.loc.gov/standards/alto/ns-v4#"
_INVALID_IN_XML = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")


def build_hocr(rows: Sequence[Row]) -> bytes:
    """Return the pages of one file as hOCR, which is valid both as XHTML and as HTML."""
    root, source_name = etree.Element("html", xmlns=_XHTML_NAMESPACE), _get_source_name(rows[0])
    head = etree.SubElement(root, "head")
    etree.SubElement(head, "meta", {"http-equiv": "Content-Type", "content": "text/html; charset=utf-8"})
    etree.SubElement(head, "meta", name="ocr-system", content="east")
    capabilities = "ocr_page ocr_carea ocr_par ocr_line ocrx_word ocrp_wconf ocrp_dir"
    etree.SubElement(head, "meta", name="ocr-capabilities", content=capabilities)
    etree.SubElement(head, "title").text = source_name
    body = etree.SubElement(root, "body")
    image_name = re.sub(r'[";]', lambda match: f"%{ord(match[0]):X}", source_name)  # these delimit hOCR's properties
    for row in rows:
        title = f'image "{image_name}"; bbox 0 0 {row["width"] or 0} {row["height"] or 0}; ppageno {row["page"]}'
        if row["dpi"]:
            title += f"; scan_res {row['dpi']:.0f} {row['dpi']:.0f}"
        page_id = f"page_{row['page']}"
        page = _add_hocr_element(body, "div", "ocr_page", page_id, title)
        for index, block in enumerate(group_words(row)):
            block_id, title = f"{page_id}_{index}", _format_bbox(chain(*block))
            area = _add_hocr_element(page, "div", "ocr_carea", f"{block_id}_area", title)
            paragraph = _add_hocr_element(area, "p", "ocr_par", block_id, title)
            for line in block:
                _add_hocr_line(paragraph, line)
    return etree.tostring(root, encoding="UTF-8", xml_declaration=True, doctype="<!DOCTYPE html>") + b"\n"


def _add_hocr_line(paragraph: etree._Element, line: Line) -> None:
    line_id, title = f"{paragraph.get('id')}_{len(paragraph)}", _format_bbox(line)
    if angle := _measure_angle(line):
        title += f"; textangle {angle}"
    element = _add_hocr_element(paragraph, "span", "ocr_line", line_id, title)
    if _is_right_to_left_line(line):
        element.set("dir", "rtl")
    for index, word in enumerate(line):
        title = _format_bbox([word]) + ("" if word.score is None else f"; x_wconf {100 * word.score:.0f}")
        span = _add_hocr_element(element, "span", "ocrx_word", f"{line_id}_{index}", title)
        span.text, span.tail = word.text, " " if word.has_space_after else None


def _add_hocr_element(parent: etree._Element, tag: str, hocr_class: str, element_id: str, title: str) -> etree._Element:
    element = etree.SubElement(parent, tag, {"class": hocr_class, "id": element_id, "title": title})
    element.text, element.tail = "", "\n"  # with a text, it is not written as <div/>, which HTML reads as a start tag
    return element


def _format_bbox(words: Iterable[Word]) -> str:
    return "bbox {} {} {} {}".format(*_compute_bounds(words))


def build_alto(rows: Sequence[Row]) -> bytes:
    """Return the pages of one file as ALTO."""
    root = etree.Element("alto", xmlns=_ALTO_NAMESPACE, SCHEMAVERSION="4.4")
    description = etree.SubElement(root, "Description")
    etree.SubElement(description, "MeasurementUnit").text = "pixel"
    source = etree.SubElement(description, "sourceImageInformation")
    etree.SubElement(source, "fileName").text = _get_source_name(rows[0])
    software = etree.SubElement(etree.SubElement(description, "Processing", ID="processing"), "processingSoftware")
    etree.SubElement(software, "softwareName").text = "east"
    layout = etree.SubElement(root, "Layout")
    for row in rows:
        page_id = f"page_{row['page']}"
        page = etree.SubElement(layout, "Page", ID=page_id, PHYSICAL_IMG_NR=str((row["page"] or 0) + 1))
        if row["error"]:
            continue
        size = {"WIDTH": str(row["width"]), "HEIGHT": str(row["height"])}
        page.attrib.update(size)
        print_space = etree.SubElement(page, "PrintSpace", {"HPOS": "0", "VPOS": "0", **size})
        for index, block in enumerate(group_words(row)):
            element = _add_alto_element(print_space, "TextBlock", f"{page_id}_{index}", chain(*block))
            if angle := _measure_angle(chain(*block)):
                element.set("ROTATION", str(angle))
            for line in block:
                _add_alto_line(element, line)
    return etree.tostring(root, encoding="UTF-8", xml_declaration=True, pretty_print=True)


def _add_alto_line(block: etree._Element, line: Line) -> None:
    line_id = f"{block.get('ID')}_{len(block)}"
    element = _add_alto_element(block, "TextLine", line_id, line)
    if _is_right_to_left_line(line):
        element.set("BASEDIRECTION", "rtl")
    for index, word in enumerate(line):
        if index and line[index - 1].has_space_after:
            etree.SubElement(element, "SP")
        string = _add_alto_element(element, "String", f"{line_id}_{index}", [word])
        string.set("CONTENT", word.text)
        if word.score is not None:
            string.set("WC", f"{word.score:.2f}")


def _add_alto_element(parent: etree._Element, tag: str, element_id: str, words: Iterable[Word]) -> etree._Element:
    left, top, right, bottom = _compute_bounds(words)
    return etree.SubElement(
        parent, tag, ID=element_id, HPOS=str(left), VPOS=str(top), WIDTH=str(right - left), HEIGHT=str(bottom - top)
    )


def _compute_bounds(words: Iterable[Word]) -> tuple[int, int, int, int]:
    """Return the left, top, right and bottom of the axis-aligned box around `words`."""
    corners = [corner for word in words for corner in word.corners]
    xs, ys = [corner.real for corner in corners], [corner.imag for corner in corners]
    return round(min(xs)), round(min(ys)), round(max(xs)), round(max(ys))


def _measure_angle(words: Iterable[Word]) -> int:
    """Return the mean direction of `words` in degrees counterclockwise, in steps of 5, which hide the boxes' noise."""
    direction = sum(word.corners[1] - word.corners[0] for word in words)
    return round(-math.degrees(cmath.phase(direction)) / 5) * 5 % 360


def _is_right_to_left_line(line: Line) -> bool:
    return is_right_to_left("".join(word.text for word in line))


def _get_source_name(row: Row) -> str:
    return _INVALID_IN_XML.sub("\N{REPLACEMENT CHARACTER}", "/".join(filter(None, [row["uri"], row["member"]])))
