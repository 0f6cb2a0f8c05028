"""Choosing the threshold that turns a classifier's scores into labels."""
