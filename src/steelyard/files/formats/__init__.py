"""One module a file format. Each has `read(source, layout)`, which gives a `Part`."""
