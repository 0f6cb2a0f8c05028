"""Plumbing that every layer uses: atomic writes, strict JSON, escaping and compiled kernels."""
