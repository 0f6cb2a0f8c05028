"""Users' own metrics, made from functions."""
