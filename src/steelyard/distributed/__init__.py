"""Work across ranks: one exchange of bytes that cannot hang, sharding, and local workers."""
