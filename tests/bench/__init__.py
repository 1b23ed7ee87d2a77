"""The benchmark. `tests/run.sh bench [SECTION...]` runs it; see sections/ for the method."""
