"""The file formats. A module that `reader` lists has `read(source, options)`, which gives a `Part`."""
