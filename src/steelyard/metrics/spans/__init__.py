"""The metrics of tagged spans."""
