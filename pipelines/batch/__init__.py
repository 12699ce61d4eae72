"""`east batch`: process the files of a directory or bucket into Parquet parts, each file exactly once.

`planning` joins what exists (`inputs`) with what is stored (`state`), and `workers` apply the difference. A version is
committed only together with the bytes that were read, and a failure to read never replaces a good row.

No `__init__` imports anything, so that detector processes start quickly.
"""
