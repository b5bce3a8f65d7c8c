"""Personal details, which a model of behaviour has no use for. They are known by a field's name or by its values."""

import re

import polars as pl

from paperkit.events.names import words

_NAMES = {
    "an e-mail address": r"e_?mail(_?addr(ess)?)?",
    "an IP address": r"ip(_?v[46])?(_?addr(ess)?)?|remote_addr|x_forwarded_for|mac_addr(ess)?",
    "an advertising or device id": r"(ad|advertising|advertiser|android|device|vendor)_?id|idf[av]|ifa|[ag]aid|"
    r"gps_adid|imei|udid|push_token",
    "a user agent": r"user_?agent|ua",
    "a name": r"(first|last|full|real|sur|nick|user|player)_?name|^display_?name",
    "a contact detail": r"(phone|mobile)_?(number|no)|(tele)?phone|(street|home|postal)_?address|"
    r"(zip|post|postal)_?code",
    "a date of birth": r"birth_?(date|day)|date_of_birth|dob",
    "a precise location": r"latitude|longitude|lat|lng|lon",
    "a secret": r"password|(access|auth)_token",
}
# What a value looks like, and the share of such values that marks the field.
_VALUES = {
    "an e-mail address": (r"[\w.+-]@[\w-]+(\.[\w-]+)*\.[A-Za-z]{2,}", 0.01),
    "an IP address": (r"^\[?\"?((\d{1,3}\.){3}\d{1,3}\b|([\da-fA-F]{1,4}:){7}|([\da-fA-F]{1,4}:)+:[\da-fA-F])", 0.5),
    "a user agent": (r"^(Mozilla|Dalvik|UnityPlayer|okhttp)/\d|CFNetwork/", 0.1),
}
_IMAGE = r"@\dx\.\w+"  # coin@2x.png


def personal_detail(name: str, values: pl.Series) -> str | None:
    """What the field holds, if it is personal. `values` are its distinct texts."""
    spelling = words(name)
    is_flag = len(values) <= 2 and values.is_in(["true", "false", "0", "1"]).all()  # as in has_email
    for detail, pattern in _NAMES.items():
        if re.search(rf"(^|_)({pattern})$", spelling) and not is_flag:
            return detail
    for detail, (pattern, share) in _VALUES.items():
        if detail == "an IP address" and re.search("ver|build|release|sdk", spelling):  # 1.2.0.4
            continue
        if (values.str.contains(pattern) & ~values.str.contains(_IMAGE)).sum() > share * len(values):
            return detail
    return None
