"""Result rows -> text, hOCR, ALTO and searchable PDF. `documents.build_document` is the entry point."""
