from msgspec import Struct


class CollectorConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass
