"""The output of `--pdf`: the documents of `east convert --to pdf`, each written as soon as its rows are complete."""

from collections.abc import Sequence
from pathlib import Path

from east_core import Limits
from east_core.detection.rows import Row
from east_core.formats.documents import DocumentFormat
from pipelines.convert.converter import Converter
from pipelines.convert.directory import DocumentDirectory, read_record
from pipelines.detect.inputs import InputFile
from pipelines.progress import print_message
from pipelines.results import InputKey, InputReader, group_rows_by_input
from pipelines.storage import Location
from pipelines.storage.outputs import check_output_directory


class PdfWriter:
    """Writes a searchable PDF of each of `files` into `directory`.

    Raises:
        EastError: A PDF would replace an input or a user's file.
    """

    def __init__(self, directory: Path, files: Sequence[InputFile], upright: bool, limits: Limits) -> None:
        check_output_directory(location := Location.parse(directory))
        root = str(files[0].path).removesuffix(str(files[0].relative_path))
        self._directory = DocumentDirectory.open(location, DocumentFormat.PDF, root)
        self._directory.check_documents([InputKey(str(file.path)) for file in files if not file.error])
        self._converter = Converter(self._directory, upright, limits)
        self._rows: list[Row] = []
        self.error_count = 0

    def add_row(self, row: Row) -> None:
        if self._rows and self._rows[0]["uri"] != row["uri"]:
            self.finish_document()
        self._rows.append(row)

    def finish_document(self) -> None:
        """Write the PDF of the rows that were added since the last one, or print why there is none."""
        rows, self._rows = self._rows, []
        if all(row["error"] for row in rows):
            return
        self._directory.save_roots()
        for outcome in self._converter.convert_inputs(group_rows_by_input(rows), InputReader()):
            if outcome.error:
                self.error_count += 1
                print_message(f"east: {outcome.error}")


def is_generated_pdf(directory: Path, file: Location) -> bool:
    """Return whether `file` is a document that east wrote into `directory`."""
    location = Location.parse(directory)
    return Path(file.path).is_relative_to(location.path) and read_record(location, file) is not None
