"""Tests of NUMA placement. They share one guest, except for those of an odd topology."""
