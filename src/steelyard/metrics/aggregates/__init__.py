"""Aggregates of plain values, such as their mean."""
