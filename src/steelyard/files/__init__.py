"""Tables and CoNLL columns as people save them, and the folder that holds a run's results."""

from steelyard.files.column import Column
from steelyard.files.conll import Sentences, read_conll
from steelyard.files.labels import Labels, label_key
from steelyard.files.reader import read_table
from steelyard.files.table import Table

__all__ = ["Column", "Labels", "Sentences", "Table", "label_key", "read_conll", "read_table"]
