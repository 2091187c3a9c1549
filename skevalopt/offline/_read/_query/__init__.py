"""The rows that a schema asks for: chosen by ``where``, computed and joined."""

from skevalopt.offline._read._query._account import (
    Account,
    account_for_join,
    account_for_log,
    plan_join,
)
from skevalopt.offline._read._query._database import Database
from skevalopt.offline._read._query._joining import join_rows, store
from skevalopt.offline._read._query._parcels import (
    Manifest,
    Parcel,
    gather,
    key_name,
    partition,
    place_name,
)
from skevalopt.offline._read._query._ranked import UNLABELLED
from skevalopt.offline._read._query._reading import ReadStats, read_log, reading_for
from skevalopt.offline._read._query._tally import Join, Tally
