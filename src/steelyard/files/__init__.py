"""Tables and CoNLL columns as people save them, read into Arrow."""

from steelyard.files.column import Column
from steelyard.files.conll import Sentences, read_conll
from steelyard.files.labels import Labels
from steelyard.files.reader import read_table
from steelyard.files.table import Table

__all__ = ["Column", "Labels", "Sentences", "Table", "read_conll", "read_table"]
