"""From batches to checked blocks of numbers and codes."""

from skevalopt.offline._read._decoding._blocks import (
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
from skevalopt.offline._read._decoding._counts import MAX_COUNT, with_counts
from skevalopt.offline._read._decoding._features import Feature
from skevalopt.offline._read._decoding._units import find_units, identifiers, with_origins
