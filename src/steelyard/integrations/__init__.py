"""Validation and early stopping in trainers.

`Validation` serves a loop of your own, and each trainer has an adapter in a module of its own. The other names here
are for writing an adapter.
"""

from steelyard.integrations.heads import Heads
from steelyard.integrations.loaders import recording_indices
from steelyard.integrations.naming import logged_values
from steelyard.integrations.passes import ValidationPass
from steelyard.integrations.validation import Validation

__all__ = ["Heads", "Validation", "ValidationPass", "logged_values", "recording_indices"]
