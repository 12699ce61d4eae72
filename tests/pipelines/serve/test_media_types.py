import pytest

from pipelines.serve.media_types import choose_media_type


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("", "application/json"),
        ("application/json, text/plain, */*", "application/json"),
        ("text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", "application/json"),
        ("application/json, application/x-ndjson", "application/x-ndjson"),
        ("Application/PDF, */*", "application/pdf"),
        ("application/json;q=0.5, text/plain; charset=utf-8", "text/plain"),
        ('application/pdf;q=0, text/plain;q=high, ;="\xe9', "application/json"),
    ],
)
def test_type_with_the_highest_weight_is_chosen(accept, expected):
    assert choose_media_type(accept) == expected
