"""The metric protocol, rows, the record and exact sums."""
