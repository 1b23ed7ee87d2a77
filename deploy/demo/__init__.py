"""The demo, and the parts that the benchmark shares with it. Needs only the standard library."""
