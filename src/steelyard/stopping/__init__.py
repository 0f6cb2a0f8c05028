"""Should training stop, and which checkpoint is best?"""

from steelyard.stopping.checkpoints import BestCheckpoints
from steelyard.stopping.shelf import Checkpoint
from steelyard.stopping.stopper import Decision, EarlyStopper

__all__ = ["BestCheckpoints", "Checkpoint", "Decision", "EarlyStopper"]
