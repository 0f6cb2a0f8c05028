"""`steelyard score`: from a file of saved predictions to `MetricInputs`. Only the command uses this package."""
