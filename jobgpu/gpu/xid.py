"""The driver's error reports. Most of the common ones come from a bug in the job, not the card."""

from jobgpu.model.reading import Incident

# The serious ones are those that fail DCGM's health check.
_SERIOUS = {
    48: "an uncorrectable memory error",
    64: "a failure to remap bad memory",
    74: "an NVLink error",
    79: "the card fell off the bus",
    95: "a memory error that was not contained",
    119: "the card's firmware timed out",
    120: "an error in the card's firmware",
    140: "a memory error that was not recovered",
}
_OTHER = {
    13: "a kernel raised an exception, usually from a bug in the program",
    31: "an access to an invalid address, usually from a bug in the program",
    43: "a program was stopped after a fault of its own",
    45: "work was cleaned up after an earlier error or a kill",
    63: "bad memory is waiting to be remapped",
    94: "a memory error that was contained",
}


def xid_incident(code: int) -> Incident:
    """Describes an Xid as an incident, with its meaning and whether it is serious."""
    meaning = _SERIOUS.get(code) or _OTHER.get(code)
    message = f"Xid {code}: {meaning}" if meaning else f"Xid {code}"
    return Incident(kind="xid", code=code, message=message, serious=code in _SERIOUS)
