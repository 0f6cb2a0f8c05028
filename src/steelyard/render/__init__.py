"""Results as people see them.

A layout turns a result into a `Document` of blocks, and each medium shows any document: plain text, a notebook, a
terminal or a page. Nothing here computes a score. The package lies below the results, which are named only in
annotations, so that their `__repr__` can use it.
"""
