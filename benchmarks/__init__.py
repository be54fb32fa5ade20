"""The measurements behind docs/performance.md. Run each with `python -m benchmarks.NAME --help`."""
