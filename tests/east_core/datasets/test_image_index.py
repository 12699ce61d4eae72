import pytest

from east_core.datasets.image_index import ImageIndex
from east_core.errors import EastError

INDEX = ImageIndex(["train_images/1.jpg", "test_images/1.jpg", "x/2.jpg", "x/2.png", "Café 3.v1.JPG", "B.jpg", "b.jpg"])


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("test_images/1.jpg", "test_images/1.jpg"),
        ("C:\\data\\Train_Images\\1.JPG", "train_images/1.jpg"),
        ("test_gt/1.*", "test_images/1.jpg"),
        ("elsewhere/2.png", "x/2.png"),
        ("2.jpg.*", "x/2.jpg"),
        ("cafe\u0301 3.v1.*", "Café 3.v1.JPG"),
        ("./B.jpg", "B.jpg"),
        ("b.*", "b.jpg"),
        ("/data/upload/7/0a1b2c3d-Café_3.v1.JPG", "Café 3.v1.JPG"),
        ("/data/upload/7/0a1b2c3d-2.png", "x/2.png"),
        ("4.jpg", None),
    ],
)
def test_find_path_resolves_label_name(name, expected):
    assert INDEX.find_path(name, "labels.json") == expected


@pytest.mark.parametrize("name", ["1.jpg", "x/2.*"])
def test_find_path_rejects_ambiguous_name(name):
    with pytest.raises(EastError, match=r"labels.json: .* could be .* or "):
        INDEX.find_path(name, "labels.json")
