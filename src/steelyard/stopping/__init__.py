"""Early stopping, and keeping the best checkpoints."""

from steelyard.stopping.checkpoints import BestCheckpoints
from steelyard.stopping.folder import Checkpoint
from steelyard.stopping.stopper import Decision, EarlyStopper

__all__ = ["BestCheckpoints", "Checkpoint", "Decision", "EarlyStopper"]
