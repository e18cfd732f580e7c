from .address import STORE_VARIABLE, store_url
from .client import ClickHouseClient, literal
from .storage import ClickHouseStorage
from .tables import definitions

__all__ = ["STORE_VARIABLE", "ClickHouseClient", "ClickHouseStorage", "definitions", "literal", "store_url"]
