"""The one pipeline of `eval`, `verify`, `score` and `merge`. It knows no task by name."""
