"""The metrics of predicted numbers."""
