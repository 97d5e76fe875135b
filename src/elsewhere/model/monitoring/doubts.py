"""SHIM."""

from elsewhere.model.monitoring.unusual import EmptyColumnsWarning, doubts, doubts_of_empty

__all__ = ["EmptyColumnsWarning", "doubts", "doubts_of_empty"]
