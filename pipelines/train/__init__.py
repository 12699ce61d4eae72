"""Training: Parquet row groups -> label workers on Ray Data -> Ray Train workers -> a model directory.

`driver` runs in the process of `east train`, and `worker` on each Ray Train worker. This file imports nothing, so that
label workers can import `sampler` and `data_loader` without importing torch.
"""
