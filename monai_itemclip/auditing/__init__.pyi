from ..confidence.scoring import audit as audit
from ..confidence.writing import check_audit as check_audit, write_audit as write_audit
