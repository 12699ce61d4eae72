"""`east convert`: one document for each input, from stored result rows."""
