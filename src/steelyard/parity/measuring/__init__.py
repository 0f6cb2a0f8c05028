"""From tensors to their measures, in one pass that serves every policy."""
