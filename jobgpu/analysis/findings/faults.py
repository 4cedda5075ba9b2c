"""Which of a device's incidents and counters point to the card, and not to the job."""

from msgspec import Struct

from jobgpu.model.reading import Incident
from jobgpu.model.summary import Summary
from jobgpu.model.units import plural

_PROGRAM_XIDS = (13, 31, 43, 45)
"""Usually a program's own doing, such as an illegal address or an abort."""


class Fault(Struct, frozen=True):
    what: str
    serious: bool


def is_fault(incident: Incident) -> bool:
    if incident.kind == "xid":
        return incident.serious or incident.code not in _PROGRAM_XIDS
    return incident.kind == "health" and incident.serious


def faults_of(summary: Summary) -> list[Fault]:
    faults = [
        Fault(incident.message.rstrip("."), incident.serious)
        for incident in summary.incidents
        if is_fault(incident)
    ]
    if errors := round(summary.counters.get("ecc_uncorrected", 0)):
        faults.append(Fault(plural(errors, "uncorrected memory error"), True))
    return faults
