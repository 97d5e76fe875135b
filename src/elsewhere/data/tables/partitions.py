"""Moved."""

from elsewhere.data.tables.formats import holds_tables as holds_tables
from elsewhere.data.tables.table import without_splits as without_splits
