"""A log's checked rows as shards: in memory, in temporary files or on a Dask cluster."""

from skevalopt.offline._storage._cluster import (
    connect,
    is_dask_frame,
    load_on_cluster,
    local_pieces,
    working_client,
)
from skevalopt.offline._storage._loading import Log, column_names, load
from skevalopt.offline._storage._memory import parse_limit
