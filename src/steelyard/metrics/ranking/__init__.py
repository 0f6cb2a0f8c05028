"""The metrics of ranked candidates."""
