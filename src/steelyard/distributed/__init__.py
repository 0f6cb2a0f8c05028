"""Work across ranks: one exchange of bytes that cannot hang, sharding, and the worker pool."""
