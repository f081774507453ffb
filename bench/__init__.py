"""Benchmarks of speed and quality against peer libraries. Run `python -m bench --help`."""
