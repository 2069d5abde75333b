"""Which reports to check: a list, a page and a filtered manifest."""

from .scoring import audit
from .writing import check_audit, write_audit

__all__ = ["audit", "check_audit", "write_audit"]
