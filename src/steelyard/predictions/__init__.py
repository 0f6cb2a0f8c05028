"""Saved predictions: which columns hold what, how they meet their targets, and their scores."""
