from tests.support.labels import LABEL_FILES, read_labels


def test_paddleocr_accepts_csv_quoting():
    path, words = LABEL_FILES["paddleocr"][1].strip().split("\t")
    quoted = '"{}";"{}";'.format(path, words.replace('"', '""'))
    assert read_labels("paddleocr", quoted) == read_labels("paddleocr", LABEL_FILES["paddleocr"][1])
