"""Two evaluations of one set, example by example."""
