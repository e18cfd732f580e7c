from .backup import back_up
from .clickhouse_copy import copy_workspace
from .doctor import Damage, Diagnosis, diagnose
from .maintenance import BackgroundMaintenance, maintenance_lock
from .pruning import apply_retention
from .service import MAX_SQL_ROWS, Store, find_trace, load_trace, start_due_maintenance
from .storages import open_clickhouse, storage_of
from .writer import SpanWriter

__all__ = [
    "MAX_SQL_ROWS",
    "BackgroundMaintenance",
    "Damage",
    "Diagnosis",
    "SpanWriter",
    "Store",
    "apply_retention",
    "back_up",
    "copy_workspace",
    "diagnose",
    "find_trace",
    "load_trace",
    "maintenance_lock",
    "open_clickhouse",
    "start_due_maintenance",
    "storage_of",
]
