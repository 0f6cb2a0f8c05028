"""What the metrics keep of each example, and the folds that turn such rows into exact totals."""
