"""One layout for each kind of result: a run, a comparison and a parity result.

With `full=True`, a layout adds what only a page has room for.
"""
