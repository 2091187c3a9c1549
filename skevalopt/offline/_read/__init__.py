"""From paths and tables to blocks of checked columns."""

from skevalopt.offline._read._batch import Batch, Piece, Reading, find_columns
from skevalopt.offline._read._decoding import (
    Guess,
    NotAClassError,
    Segment,
    Survey,
    are_grades,
    are_usual,
    decode,
    positive_key,
)
from skevalopt.offline._read._identity import class_key
from skevalopt.offline._read._notation import MAX_TABLE_CLASSES, resolve
from skevalopt.offline._read._sources import find_files, find_pieces
from skevalopt.offline._read._table import Table
