"""Every interface, timed beside a peer or a stated baseline: `python -m benchmarks [AREA...]`."""
