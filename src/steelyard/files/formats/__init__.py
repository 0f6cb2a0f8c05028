"""The file formats. A module that `reader` lists has `read(source, layout)`, which gives a `Part`."""
