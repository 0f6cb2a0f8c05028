"""Finding the smallest sizes, and the memory layout, at which a kernel fails."""
