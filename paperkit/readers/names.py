"""Column names: our own, their tidy spelling, and those that usually hold the player, the time and the event."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from itertools import count

# Where a row came from. No tidy name starts with a space.
FILE, LINE = " file", " line"
RECORD_KEY = "record key"  # "game end" in {"game end": {...}}
KEYS = ("player", "time", "event", "row")
# These are carried along until a player's rows are together.
EVENT_ID = " event id"  # a vendor's
ORDER = " order"  # followed by its rank: numbers that put events of one time in order
FROM_BELOW = " from below"  # the same, in a file that has its newest events first
OVERLAPPING = " overlapping"  # the row's file or copy, if that repeats another's events
NAME = " name"  # of the event, before any dictionary
RESENT = " resent"  # an id that an event keeps when it is sent again with a new time
CARRIED = (EVENT_ID, ORDER, FROM_BELOW, OVERLAPPING, NAME, RESENT)
PASSIVE_SOURCE = " passive source"  # whether a server or a messaging tool sent the row
KEY, VALUE = " key", " value"  # of a row that holds one parameter
DEPTH, PARENT = " depth", " parent"  # of a row that holds a part
# Columns of the joined rows, each followed by its rank. `layouts.toml` explains them.
LINKS, ANONYMOUS, ALIASES, PERSON = OTHER_IDS = " links", " anonymous", " aliases", " person"

_ANONYMOUS = "deviceid installid installationid anonymousid visitorid anonid guestid adid"
# Best first. A clock named for the server beats one named for the client, which players can set.
_USUAL = {
    "player": "player playerid user userid uid userpseudoid distinctid accountid account pid customerid playeruuid "
    f"useruuid playerguid userguid playfabid steamid gamerid profileid username playername "
    f"{_ANONYMOUS} clientid device",
    "anonymous": f"{_ANONYMOUS} userpseudoid",
    "time": "timeutc timestamputc eventtimeutc time timestamp eventtime eventtimestamp servertime servertimestamp "
    "serverts ts datetime eventts eventdatetime occurredat createdat clienttime clienttimestamp clientts usertime "
    "eventdate date",
    "date": "date eventdate day",
    "event": "event eventname eventtype eventkey evt type action eventaction activity actiontype actionname name",
    "event_id": "insertid eventuuid eventid messageid uuid",
    "order": "sequence seq sequenceid sequencenumber sequenceindex seqno seqnum eventsequence eventseq "
    "eventsequenceindex eventindex",
    "key": "eventparamskey paramskey paramkey paramname parameterkey parametername propertykey propertyname "
    "attributename key parameter param property attribute",
}
USUAL = {role: names.split() for role, names in _USUAL.items()}
DEVICES = [*USUAL["anonymous"], "clientid", "device"]
SIGNED_IN = [name for name in USUAL["player"] if name not in DEVICES]
# Events that happen to a player, whether they play or not, as `words` spells them.
PASSIVE = re.compile(
    r"((app|application|player|user)_)?uninstall(ed)?|app_removed?|"
    r"(push|(push_)?notification|e_?mail|sms)_(sen[dt]|deliver(ed|y)|bounced?|received?|dismiss(ed)?)|"
    r"e_?mail_(open(ed)?|unsubscribed?)|sent_(email|push(_notification)?|notification)|"
    r"(subscription_)?renew(al|ed)|subscription_renew|"  # and RevenueCat's
    r"rc_(renewal|(un)?cancellation|expiration|billing_issue|trial_(converted|cancelled))_event"
)


def tidy(name: object) -> str:
    text = " ".join(unicodedata.normalize("NFC", str(name)).replace("\ufeff", "").split())
    return f"{text}_" if text == "*" or (text.startswith("^") and text.endswith("$")) else text  # patterns to polars


def numbered(names: Iterable[str]) -> list[str]:
    """A name that comes again gets a suffix, as in `level`, `level_2`."""
    names, given = list(names), dict[str, None]()
    every = set(names)
    for name in names:
        others = (other for number in count(2) if (other := f"{name}_{number}") not in every and other not in given)
        given[next(others) if name in given else name] = None
    return list(given)


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """What is left without case, spaces and punctuation."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def spelling_key(name: str) -> str:
    """The same for two spellings of one column. Unlike `plain`, it keeps `a.b` apart from `ab`."""
    return re.sub(r"(?<=.)[\s_-]", "", name.casefold())


def words(name: str) -> str:
    """`playerIPAddress` and `Player IP address` both become `player_ip_address`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})", "_", name)
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


def matches(wanted: Iterable[str], names: list[str]) -> list[str]:
    """The columns that are spelt like a wanted name, in the order of `wanted`."""
    found = [name for want in wanted for name in ([want] if want in names else filter(_like(want), names))]
    return list(dict.fromkeys(found))


@lru_cache(maxsize=1024)
def _like(want: str) -> Callable[[str], bool]:
    """A tool's `$user_id` is not the game's `user_id`, and `*` stands for anything."""
    pattern = re.compile(".*".join(map(plain, want.split("*"))))
    return lambda name: bool(plain(want) and pattern.fullmatch(plain(name))) and ("$" in name or "$" not in want)


def candidates(wanted: Iterable[str], names: list[str]) -> list[str]:
    """As `matches`, followed by those that match without their parent or unit: `context.user_id`, `Time (UTC)`."""
    wanted = list(wanted)
    cores = {name: plain(re.sub(r"\s*[(\[].*", "", name).rpartition(".")[2]) for name in names}
    loose = [name for want in wanted for name in sorted(names, key=len) if cores[name] == plain(want) != ""]
    return list(dict.fromkeys([*matches(wanted, names), *loose]))
