"""`east batch`: process the files of a directory or bucket into Parquet parts, each file exactly once.

    driver:   listing -> plan_index (new, changed or gone?) -> planning (tasks) -> actor_pool (Ray Data) -> report
    worker:   part_update (what to process) -> fetching -> isolated_detector (contents -> rows) -> parts (Parquet)

`commit_protocol` defines the output layout. This module imports nothing, so that detector processes start quickly.
"""
