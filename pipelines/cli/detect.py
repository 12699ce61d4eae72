"""`east detect`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from east_core import Limits, Options
from pipelines.cli.flags import EngineFlag, ModelFlag, RecognizerFlag, UprightFlag, expand_configs


@expand_configs(without=("crops",))
def command(
    inputs: Annotated[list[str], typer.Argument(metavar="INPUT", help="Files, and directories to search.")],
    options: Options,
    limits: Limits,
    output: Annotated[Path | None, typer.Option("-o", "--output", help="Default: standard output.")] = None,
    draw: Annotated[Path | None, typer.Option(metavar="DIR", help="Save each page with its boxes drawn.")] = None,
    crops: Annotated[Path | None, typer.Option(metavar="DIR", help="Save each box as a straightened PNG.")] = None,
    icdar: Annotated[Path | None, typer.Option(metavar="ZIP", help="Also write an ICDAR 2015 submission.")] = None,
    cvat: Annotated[Path | None, typer.Option(metavar="DIR", help="Write pages and pre-annotations for CVAT.")] = None,
    label_studio: Annotated[Path | None, typer.Option(metavar="DIR", help="The same for Label Studio.")] = None,
    pdf: Annotated[Path | None, typer.Option(metavar="DIR", help="Save searchable PDFs. Needs --recognizer.")] = None,
    upright: UprightFlag = False,
    model: ModelFlag = "small",
    engine: EngineFlag = "auto",
    recognizer: RecognizerFlag = None,
) -> None:
    """Find the words in images and PDFs, and write one line of JSON for each page. Exits with 1 if a file failed.

    Example: east detect scans/ photo.jpg --draw boxes -o words.jsonl
    """
    from east_core import Detector
    from east_core.datasets.preannotations import build_cvat_files, build_label_studio_files
    from pipelines.detect.image_writer import ImageWriter
    from pipelines.detect.inputs import list_input_files
    from pipelines.detect.preannotation_writer import PreannotationWriter
    from pipelines.detect.result_writers import RowWriter, save_submission
    from pipelines.detect.runner import detect_files
    from pipelines.progress import print_message, show_progress
    from pipelines.storage import Location
    from pipelines.storage.output_formats import is_result_rows, is_submission
    from pipelines.storage.outputs import check_distinct_outputs, check_output_file
    from pipelines.tracking.model_resolution import resolve_model

    if pdf:
        from pipelines.detect.pdf_writer import PdfWriter, is_generated_pdf  # it would slow every start by a tenth
    if pdf and not recognizer:
        raise typer.BadParameter("it needs the text; add --recognizer tesseract or rapidocr", param_hint="--pdf")
    if upright and not pdf:
        raise typer.BadParameter("it applies only to --pdf", param_hint="--upright")
    image_writer = ImageWriter(draw, crops)
    files, other_type_count, generated_count = list_input_files(
        inputs, lambda file: image_writer.is_generated(file) or bool(pdf and is_generated_pdf(pdf, file))
    )
    output_files = [(output, is_result_rows), (icdar, is_submission)]
    labeling_tools = [(cvat, build_cvat_files), (label_studio, build_label_studio_files)]
    check_distinct_outputs(Location.parse(path) for path, _ in (*output_files, *labeling_tools) if path)
    for path, is_own in output_files:
        if path:
            check_output_file(Location.parse(path), is_own, (Location.parse(file.path) for file in files))
    image_writer.check_outputs(files)
    preannotation_writers = [PreannotationWriter(path, files, build) for path, build in labeling_tools if path]
    pdf_writer = PdfWriter(pdf, files, upright, limits) if pdf else None
    _load_numba_without_blas()
    threads = 1 if len(files) > 1 else None
    detector = Detector(
        resolve_model(model), engine=engine, threads=threads, limits=limits, recognizer=recognizer, **dict(options)
    )

    error_count, submission = 0, []
    with closing(RowWriter(output)) as row_writer, show_progress("Detecting", len(files)) as progress:
        for row in detect_files(detector, files, image_writer, preannotation_writers):
            row_writer.write_row(row)
            progress.advance(0 if row["page"] else 1)
            page = "" if row["page"] is None else f", page {row['page']}"
            if row["error"]:
                error_count += 1
                print_message(f"east: {row['uri']}{page}: {row['error']}")
            elif icdar:
                submission.append((str(row["uri"]), [detection["quad"] for detection in row["detections"]]))
            if row["warning_code"]:
                print_message(f"east: {row['uri']}{page}: warning: {row['warning_code']}")
            if pdf_writer:
                pdf_writer.add_row(row)
    if pdf_writer:
        pdf_writer.finish_document()
        error_count += pdf_writer.error_count
    if row_writer.is_deferring:
        print_message(f"No page could be read, so {output} keeps its earlier results.")
    for writer in preannotation_writers:
        writer.write_annotations()
    if icdar and submission:
        save_submission(icdar, submission)
    for count, description in (other_type_count, "of other types"), (generated_count, "that east wrote"):
        if count:
            print_message(f"Skipped {count:,} file{'s' * (count > 1)} {description}.")
    raise typer.Exit(1 if error_count else 0)


def _load_numba_without_blas() -> None:
    """Import numba without its BLAS probe, which imports SciPy and delays startup. No kernel uses BLAS."""
    blas_module = "scipy.linalg.cython_blas"
    if blas_module not in sys.modules:
        sys.modules[blas_module] = None  # type: ignore[assignment]
        import numba.np.arraymath  # noqa: F401

        del sys.modules[blas_module]
