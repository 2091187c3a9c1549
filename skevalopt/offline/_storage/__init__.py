"""A log's checked rows as shards: in memory, in temporary files or on a Dask cluster."""

from skevalopt.offline._storage._cluster import connect, working_client
from skevalopt.offline._storage._loading import Log, load
from skevalopt.offline._storage._memory import parse_limit
from skevalopt.offline._storage._workers import load_on_cluster, scatter_on
