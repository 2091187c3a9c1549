"""Where a table lives: paths, folders, Delta tables, queries and streams, as pieces."""

from skevalopt.offline._read._sources._opening import (
    STANDARD_INPUT,
    Source,
    find_files,
    open_source,
)
