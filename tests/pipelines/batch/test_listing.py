import os

import pytest

from pipelines.storage.backends.s3 import S3Backend
from tests.support.batch import make_parquet, write_files

FILES = ["a.png", "b.PNG", "notes.txt", "page[1].png", "2024/c.png", "2024/deep/d.png", "2025/e.jpg"]


@pytest.fixture
def list_uris(east):
    def run(*arguments):
        result = east("batch", "--list", *arguments)
        assert result.exit_code == 0, result.stderr
        return result.stdout.splitlines()

    return run


@pytest.fixture(params=["disk", pytest.param("s3", marks=pytest.mark.slow)])
def root(request, tmp_path):
    return str(tmp_path) if request.param == "disk" else request.getfixturevalue("s3")


def test_directories_and_patterns(list_uris, root):
    write_files(root, dict.fromkeys(FILES, b"x"))
    expected = {
        "": FILES,
        "2024": ["2024/c.png", "2024/deep/d.png"],
        "*.png": ["a.png", "page[1].png"],
        "**/*.png": ["a.png", "page[1].png", "2024/c.png", "2024/deep/d.png"],
        "202?/*.*g": ["2024/c.png", "2025/e.jpg"],
        "202[4]": ["2024/c.png", "2024/deep/d.png"],
        "page[1].png": ["page[1].png"],
    }
    for pattern, files in expected.items():
        assert sorted(list_uris(f"{root}/{pattern}")) == sorted(f"{root}/{name}" for name in files), pattern


def test_an_output_inside_the_input_is_not_listed(list_uris, tmp_path):
    write_files(tmp_path, {"a.png": b"x", "out/_job.json": b"{}", "out2/b.png": b"x"})
    assert sorted(list_uris(tmp_path, "-o", tmp_path / "out")) == [f"{tmp_path}/a.png", f"{tmp_path}/out2/b.png"]


def test_a_name_that_is_not_utf8_is_escaped(list_uris, tmp_path):
    (tmp_path / os.fsdecode(b"re\xe7u.png")).touch()
    assert list_uris(tmp_path) == [f"{tmp_path}/re\\xe7u.png"]


def test_missing_input_is_rejected_among_valid_inputs(east, tmp_path):
    write_files(tmp_path, {"in/a.png": b"x"})
    result = east("batch", tmp_path / "in", tmp_path / "typo", "-o", tmp_path / "out")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "typo: no files found" in result.stderr
    assert not (tmp_path / "out").exists()


URIS = ["s3://scans/a, b%20.png", "/data/été#1.pdf"]
MANIFESTS = {
    "plain.txt": "s3://scans/a, b%20.png\n/data/été#1.pdf",
    "windows.txt": '\ufeff"s3://scans/a, b%20.png"\r\n\r\n# a note\r\n  /data/été#1.pdf \r\n',
    "header.txt": "URI\ns3://scans/a, b%20.png\n/data/été#1.pdf\n",
    "bare.csv": '"s3://scans/a, b%20.png"\n/data/été#1.pdf\n',
    "comma.csv": 'id, uri\n1, "s3://scans/a, b%20.png"\n,\n2,file:///data/été#1.pdf\n',
    "excel.CSV": "\ufeffScans;;\r\n;;\r\nFile name;File Path;\r\na;s3://scans/a, b%20.png;\r\nb;/data/été#1.pdf;\r\n",
    "title.csv": 'File,Scans March\n03/2024,\nid,path\n1,"s3://scans/a, b%20.png"\n2,/data/été#1.pdf\n',
    "powershell.csv": '#TYPE System.IO.FileInfo\n"Id","FullName"\n1,"s3://scans/a, b%20.png"\n2,"/data/été#1.pdf"',
    "separator.csv": 'sep=;\n"s3://scans/a, b%20.png"\n/data/été#1.pdf\n',
    "numbered.csv": 'no,uri\n# a note, with a comma\n# 1,"s3://scans/a, b%20.png"\n#2,/data/été#1.pdf\n',
    "typed.csv": 'uri,type\n"s3://scans/a, b%20.png",image\n/data/été#1.pdf,file\n',
    "tab.tsv": "url\tsize\ns3://scans/a, b%20.png\t1\n/data/été#1.pdf\t2\n",
}


@pytest.mark.parametrize("name", MANIFESTS)
def test_manifest_format_variants_are_listed_without_a_request(list_uris, tmp_path, monkeypatch, name):
    monkeypatch.setattr(S3Backend, "_client", property(lambda _: pytest.fail("the listing made a request to S3")))
    (tmp_path / name).write_bytes(MANIFESTS[name].encode())
    assert list_uris(tmp_path / name) == URIS


@pytest.mark.parametrize("header", ["", "file\n", "#TYPE Selected.System.IO.FileInfo\nfile\n"])
def test_csv_file_names_may_start_with_hash(list_uris, tmp_path, header):
    (tmp_path / "m.csv").write_text(f"{header}# 1.png\n# a note\n#2.png\n")
    assert list_uris(tmp_path / "m.csv") == [f"{tmp_path}/# 1.png", f"{tmp_path}/#2.png"]


@pytest.mark.parametrize(
    ("name", "lines", "expected"),
    [
        ("m.txt", ["0001", "0002", "image", "0003"], ["0001", "0002", "image", "0003"]),
        ("m.txt", ["image", "0001", "# 2", "# a note", "path"], ["image", "0001", "# 2", "path"]),
        ("m.csv", ["0001", "image", "0003"], ["0001", "image", "0003"]),
        ("m.csv", ["file", "0001", "image", "0003"], ["0001", "image", "0003"]),
        ("m.csv", ["path,type", "0001,file", "0003,file"], ["0001", "0003"]),
    ],
)
def test_line_that_names_a_file_is_never_skipped(list_uris, tmp_path, name, lines, expected):
    write_files(tmp_path, dict.fromkeys(["0001", "image", "# 2"], b"x") | {name: "\n".join(lines).encode()})
    assert list_uris(tmp_path / name) == [f"{tmp_path}/{path}" for path in expected]


def test_text_manifest_of_missing_files_has_no_title_lines(list_uris, tmp_path):
    (tmp_path / "m.txt").write_text("0001\n0002\nimage\n0003\n")
    assert list_uris(tmp_path / "m.txt") == [f"{tmp_path}/{path}" for path in ("0001", "0002", "image", "0003")]


def test_parquet_manifests_and_named_columns(list_uris, root):
    write_files(root, {"m.parquet": make_parquet({"label": ["x", "y", "z"], "where": [*URIS, None]})})
    write_files(root, {"lists/1.csv": b"path,where\nno.png,a.png\n", "lists/2.csv": b"where\n./sub/b.png\n"})
    assert list_uris(f"{root}/m.parquet", "--uri-column", "where") == URIS
    relative = list_uris(f"{root}/lists/*.csv", "--uri-column", "Where")
    assert sorted(relative) == [f"{root}/lists/a.png", f"{root}/lists/sub/b.png"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.csv", b"id,where\n1,a.png\n", "found: id, where"),
        ("m.csv", b"a.png,image\nb.png,image\n", "no column is named"),
        ("m.csv", b"where\na.png\n", "found: where"),
        ("m.csv", b'#TYPE System.String\n"Length"\n"5"\n', "no column is named"),
        ("m.csv", b"File,Scans March\nid,path\n1,0001\n", "line 1 or line 2 could be the header"),
        ("m.txt", b"id\twhere\n1\ta.png\n", "found: id, where"),
        ("m.csv", b"id,uri\n1,a.png\n2,b,c.png\n", "line 3: expected 2 fields"),
        ("m.csv", b'id,uri\n1,"a.png\n2,b.png\n', "separators and quotes"),
        ("m.txt", "a.png\n".encode("utf-16"), "save the manifest as UTF-8"),
        ("m.txt", "a.png\n".encode("utf-16-le"), "save the manifest as UTF-8"),
        ("m.txt", b"a.png\nftp://host/b.png\n", "line 2: ftp:// is not supported"),
        ("m.txt", b"\n", "no files found"),
        ("m.parquet", make_parquet({"a": ["x"], "b": ["y"]}), "--uri-column"),
        ("m.parquet", make_parquet({"front": [b"x"], "back": [b"y"]}), "--image-column"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_ambiguous_manifest_is_rejected_with_cause(east, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    result = east("batch", "--list", tmp_path / name)
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert name in result.stderr
    assert cause in result.stderr
