"""The metrics of class labels and class scores."""
