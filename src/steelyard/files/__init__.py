"""Files as people save them: tables, lines, media, the formats of CoNLL, TREC and COCO, and other tools' logs."""

from steelyard.files.column import Column
from steelyard.files.conll import Sentences, read_conll
from steelyard.files.labels import Labels
from steelyard.files.reader import read_table
from steelyard.files.table import Table

__all__ = ["Column", "Labels", "Sentences", "Table", "read_conll", "read_table"]
