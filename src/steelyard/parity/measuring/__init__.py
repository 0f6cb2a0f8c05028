"""Measuring tensors' errors, in one pass that serves every policy."""
