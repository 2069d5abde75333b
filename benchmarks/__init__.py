"""Speed and memory against the best alternative, as ratios from one run: `python -m benchmarks [NAME]`."""
