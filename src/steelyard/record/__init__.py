"""Rows and the record: merging by id, hashes and exact sums."""
