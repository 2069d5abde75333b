"""From a folder of scans and a table of reports to a data set. Free of torch."""

from .index import Summary, index

__all__ = ["Summary", "index"]
