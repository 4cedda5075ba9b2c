from msgspec import Struct


class ReportConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass
