from msgspec import Struct


class FindingsConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass
