"""Personal details, which a model of behaviour has no use for. They are known by a field's name or by its values."""

import re

import polars as pl

from paperkit.readers.names import words

_NAMES = {
    "an e-mail address": r"e_?mail(_?addr(ess)?)?",
    "an IP address": r"ip(_?v[46])?(_?addr(ess)?)?|remote_addr|x_forwarded_for|mac_addr(ess)?",
    "an advertising or device id": r"(ad|advertising|advertiser|android|device|vendor)_?id|idf[av]|ifa|[ag]aid|"
    r"gps_adid|imei|udid|push_token",
    "a user agent": r"user_?agent|ua",
    "a name": r"(first|last|full|real|sur|nick|user|player|given|family|middle|maiden|legal|billing|shipping|customer|"
    r"(card_?)?holder|buyer|payer|contact|account|friend|invitee|inviter|referrer|opponent|sender|"
    r"recipient|member)_?name|^display_?name|card_?holder|gamer_?tag",
    "a contact detail": r"(phone|mobile|tel|contact)_?(number|num|no|nr)|(tele|cell)?phone|msisdn|whatsapp|"
    r"(street|home|postal|billing|shipping)_?address|(zip|post|postal)_?code",
    "a date of birth": r"birth_?(date|day)|date_of_birth|dob",
    "a precise location": r"(latitude|longitude|lat|lng|lon)(_(deg|degrees|lng|lon))?|gps|geo_?(point|hash)",
    "a secret": r"password|(access|auth)_token",
}
# What a value looks like, and the share of such values that marks the field.
_VALUES = {
    "an e-mail address": (r"[\w.+-]@[\w-]+(\.[\w-]+)*\.[A-Za-z]{2,}", 0.01),
    "an IP address": (r"^\[?\"?((\d{1,3}\.){3}\d{1,3}\b|([\da-fA-F]{1,4}:){7}|([\da-fA-F]{1,4}:)+:[\da-fA-F])", 0.5),
    # With a country code, or in the groups of a national number. Bare digits could be any id.
    "a phone number": (
        r"^\+[1-9]([ ()-]{0,2}\d){8,14}$|^\(?\d{3}\)?[ .-]\d{3}[ .-]\d{4}$|"
        r"^\(?0\d{1,4}\)?[ /-]\d{3}([ -]?\d){3,6}$|^0[1-9]([ .]\d\d){4}$",
        0.3,
    ),
    "a user agent": (r"^(Mozilla|Dalvik|UnityPlayer|okhttp)/\d|CFNetwork/", 0.1),
}
_PERSON = re.compile(
    r"(^|_)(opponent|rival|team_?mate|partner|friend|killer|victim|sender|recipient|receiver|inviter|invitee|referrer|host|"
    r"owner|leader|winner|loser|attacker|defender|against|vs|versus|player|user|member)(_?\d)?(_?(ids?|[gu]?uid|no))?$"
)
_FULL_NAME = r"^\p{Lu}[\p{L}'-]+,?( \p{L}[\p{L}.'-]*){0,2} \p{Lu}[\p{L}'.-]*$"
_PEOPLE = re.compile(
    r"(^|_)(friends?|invite[desr]*|referr\w+|card|billing|payer|buyer|customer|contacts?|author|parent|child|members)(_|$)|"
    r"(gift(ed)?|sent|paid)_(to|from|by)$"
)
_CALLED = re.compile(r"(^|_)(mobile|cell|tel|sms|call(er)?|phone|contact|invitee)(_|$)")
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
    if _CALLED.search(spelling) and values.str.contains(r"^\+?\d{8,15}(\.0)?$").sum() > 0.8 * len(values):
        return "a phone number"
    is_of_people = _PERSON.search(spelling.removesuffix("_name")) or _PEOPLE.search(spelling)
    return "a name" if is_of_people and are_full_names(values) else None


def are_full_names(values: pl.Series) -> bool:
    """By how they are written, which items and heroes can share. A game has few of those, and people have many."""
    return len(values) >= 20 and bool(values.str.contains(_FULL_NAME).sum() >= 0.8 * len(values))


def names_players(name: str, values: pl.Series, ids: pl.Series) -> bool:
    """Whether a field holds players' ids, as an opponent does. Both are distinct texts in lower case."""
    matched = values.filter(values.is_in(ids.implode()))
    share, is_many = len(matched) / max(len(values), 1), len(matched) >= max(3, min(10, len(ids) / 2))
    if share < 0.05:  # the others can be bots, or players outside this export
        return False
    if not matched.str.contains(r"^(0|[1-9]\d{0,6})$").all():
        long = matched.filter(matched.str.len_chars() >= 4)  # unlike p1, no game's word is one of these by chance
        return is_many or long.str.contains(r"\d").any() or (len(long) >= 3 and share >= 0.5)
    # Where ids count from 1, a level is among them too. So is the number after it.
    following = (values.cast(pl.Int64, strict=False) + 1).cast(pl.String)
    chance = int(following.is_in(ids.implode()).sum()) / len(values)
    has_their_range = share > 0.98 and len(matched) > max(0.9 * len(ids), 1000)
    is_named_so = share >= 0.5 and bool(_PERSON.search(words(name)))
    return is_many and (share > 4 * chance + 0.1 or has_their_range or is_named_so)
