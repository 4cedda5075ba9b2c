from msgspec import Struct


class AccountingConfig(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass
