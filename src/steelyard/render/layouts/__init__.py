"""One layout for each kind of result, such as a run or a comparison, and the parts that those are made of.

With `full=True`, a layout adds what only a page has room for.
"""
