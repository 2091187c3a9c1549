"""From paths and tables to blocks of checked columns."""

from skevalopt.offline._read._batch import Batch, Piece, Reading, ReadRows
from skevalopt.offline._read._counts import MAX_COUNT
from skevalopt.offline._read._decoding import (
    MAX_SEGMENTS,
    MOST_NUMBERED_CLASSES,
    Guess,
    NotAClassError,
    Segment,
    Survey,
    are_grades,
    are_usual,
    decode,
    positive_key,
    refuse_whole_numbers,
)
from skevalopt.offline._read._features import Feature
from skevalopt.offline._read._identity import class_key
from skevalopt.offline._read._joined import Account, Provenance, account_for, plan_join, settle
from skevalopt.offline._read._keys import hash_keys
from skevalopt.offline._read._matching import Join, Tally
from skevalopt.offline._read._notation import resolve
from skevalopt.offline._read._parcels import Manifest, Parcel, Side, by_side, deal, gather
from skevalopt.offline._read._probabilities import MAX_TABLE_CLASSES
from skevalopt.offline._read._reading import Batches, ReadStats, column_names, reading_for
from skevalopt.offline._read._scans import is_from, pack, unpack
from skevalopt.offline._read._sources import STANDARD_INPUT, Source, find_files, open_source
from skevalopt.offline._read._table import DaskFrame, MemoryTable
from skevalopt.offline._read._units import find_units, identifiers, with_origins
