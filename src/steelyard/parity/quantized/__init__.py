"""Quantised products: the scheme that a user names, the baseline that it gives, and the faults that the data shows."""
