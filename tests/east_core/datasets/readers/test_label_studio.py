import pytest

from east_core.errors import EastError
from tests.support.labels import read_boxes, read_labels

BOX = {"x": 10, "y": 20, "width": 50, "height": 10}


def make_result(result_type, region_id="a", **value):
    return {"id": region_id, "type": result_type, "original_width": 200, "original_height": 100, "value": value}


def make_task(*results, image="a.jpg", **fields):
    return {"data": {"image": image}, "annotations": [{"result": list(results), **fields}]}


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (make_result("rectanglelabels", **BOX), [20, 20, 120, 20, 120, 30, 20, 30]),
        (make_result("rectanglelabels", **BOX, rotation=90), [20, 20, 20, 120, 10, 120, 10, 20]),
        (make_result("polygon", points=[[10, 10], [50, 10], [50, 40]]), [20, 10, 100, 10, 100, 40]),
        (make_result("keypointlabels", x=1, y=2, width=0.3), []),
    ],
)
def test_percentages_become_pixels_and_rotation_is_about_first_corner(result, expected):
    assert read_boxes("label-studio", [make_task(result)])[0][0] == pytest.approx(expected)


def test_results_with_same_id_form_one_box():
    task = make_task(
        make_result("textarea", **BOX, text=["Total"]),
        make_result("rectangle", **BOX),
        make_result("labels", **BOX, labels=["Handwriting"]),
        make_result("rectanglelabels", "b", **BOX, rectanglelabels=["Illegible"]),
        make_result("choices", "c", choices=["Invoice"]),
        {"type": "relation", "from_id": "a", "to_id": "b"},
    )
    [annotation] = read_labels("label-studio", [task])
    assert annotation.size == (200, 100)
    assert [(box.text, box.category, box.ignored) for box in annotation.boxes] == [
        ("Total", "Handwriting", False),
        ("", "Illegible", True),
    ]


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("/data/local-files/?d=scans/a%20b+%26.jpg", "scans/a b+&.jpg"),
        ("https://example.com/a%20b.jpg?signature=1", "https://example.com/a b.jpg"),
        ("s3://bucket/100%25.jpg", "s3://bucket/100%25.jpg"),
    ],
)
def test_image_path_comes_from_url_in_any_field(url, expected):
    task = make_task() | {"data": {"note": "first batch", "scan": url, "year": 2020}}
    assert read_labels("label-studio", [task])[0].image == expected


def test_only_submitted_annotations_are_labels():
    result = make_result("rectangle", **BOX)
    tasks = [
        make_task(image="empty.jpg"),
        make_task(result, image="skipped.jpg", was_cancelled=True),
        {"data": {"image": "unreviewed.jpg"}, "annotations": [], "predictions": [{"result": [result]}]},
    ]
    assert [(item.image, item.boxes) for item in read_labels("label-studio", tasks)] == [("empty.jpg", [])]
    with pytest.raises(EastError, match="no task has a submitted annotation"):
        read_labels("label-studio", tasks[1:])


@pytest.mark.parametrize(("is_ground_truth", "expected_count"), [(False, 1), (True, 0)])
def test_ground_truth_or_latest_annotation_is_used(is_ground_truth, expected_count):
    task = make_task(make_result("rectangle", **BOX), updated_at="2026-02-01T10:00:00Z")
    task["annotations"].append({"result": [], "updated_at": "2026-01-01T10:00:00Z", "ground_truth": is_ground_truth})
    assert len(read_boxes("label-studio", [task])) == expected_count


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"image": "a.jpg", "label": [BOX]}, "not JSON-MIN"),
        (make_task(make_result("ellipselabels", x=1, y=2)), "region a of a.jpg: unsupported shape 'ellipselabels'"),
        (make_task({"type": "rectangle", "value": BOX}), "no `original_width`"),
        (make_task() | {"data": {"left": "a.jpg", "right": "b.jpg"}}, "expected one image URL, found 2"),
    ],
)
def test_invalid_export_is_rejected(task, message):
    with pytest.raises(EastError, match=message):
        read_labels("label-studio", [task])
