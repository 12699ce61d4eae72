import pytest

from east_core.errors import EastError
from tests.support.labels import read_boxes, read_labels

OUTLINE = [1, 2, 30, 2, 30, 40, 1, 40]


def test_coco_text_requires_split_and_reads_polygons_on_request():
    coco = {
        "imgs": {"1": {"file_name": "a.jpg", "set": "train"}, "2": {"file_name": "b.jpg", "set": "val"}},
        "anns": {"9": {"image_id": 1, "bbox": [1, 2, 29, 38], "mask": [1, 2, 30, 5, 1, 40], "legibility": "Legible"}},
    }
    with pytest.raises(EastError, match="contains the splits train, val; select one with --split"):
        read_labels("coco-text", coco)
    with pytest.raises(EastError, match="no split 'test'; available: train, val"):
        read_labels("coco-text", coco, split="test")
    assert [(item.image, len(item.boxes)) for item in read_labels("coco-text", coco, split="Val")] == [("b.jpg", 0)]
    assert len(read_labels("coco-text", coco, split="train, val")) == 2
    assert read_boxes("coco-text", coco, split="train") == [(OUTLINE, "", False)]
    assert read_boxes("coco-text", coco, split="train", polygons=True) == [([1, 2, 30, 5, 1, 40], "", False)]


def test_coco_uses_bbox_for_rle_mask_and_filters_by_category():
    coco = {
        "images": [{"id": "x", "file_name": "a.jpg"}],
        "categories": [{"id": 1, "name": "Text"}, {"id": 2, "name": "logo"}],
        "annotations": [
            {
                "image_id": "x",
                "category_id": 1,
                "bbox": [1, 2, 29, 38],
                "segmentation": {"counts": [3], "size": [1, 3]},
            },
            {"image_id": "x", "category_id": 2, "bbox": [5, 5, 9, 9]},
        ],
    }
    assert len(read_boxes("coco", coco)) == 2
    assert read_boxes("coco", coco, category="text") == [(OUTLINE, "", False)]


def make_coco_file(**fields):
    annotation = {"image_id": 1, "bbox": [0, 30, 100, 20], **fields}
    return {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": [annotation]}


@pytest.mark.parametrize("segmentation", [[], [[0, 30, 100, 30, 100, 50, 0, 50]]])
@pytest.mark.parametrize("rotation", [90, "90.0"])
def test_cvat_rotation_rotates_bbox_about_its_center(segmentation, rotation):
    [(outline, _, _)] = read_boxes("coco", make_coco_file(segmentation=segmentation, attributes={"rotation": rotation}))
    assert outline == pytest.approx([60, -10, 60, 90, 40, 90, 40, -10])


@pytest.mark.parametrize("fields", [{"attributes": {"rotation": 30}}, {"rotation": 30}])
def test_polygon_is_not_rotated_again(fields):
    polygon = [0, 30, 90, 35, 100, 50, 10, 45]
    assert read_boxes("coco", make_coco_file(segmentation=[polygon], **fields))[0][0] == polygon


@pytest.mark.parametrize("fields", [{"rotation": 30}, {"angle": 0.5}, {"attributes": {"rotation": "left"}}])
def test_rotation_without_known_convention_is_rejected(fields):
    with pytest.raises(EastError, match=r"annotations\[0\].*rotation"):
        read_boxes("coco", make_coco_file(**fields))
