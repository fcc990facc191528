"""Something in the settings that the doctor should mention, and that does not stop memory from working."""

from enum import StrEnum
from typing import NamedTuple


class WarningKind(StrEnum):
    UNKNOWN_KEY = "unknown_key"
    UNREADABLE_VALUE = "unreadable_value"
    BAD_FILTER = "bad_filter"
    UNREADABLE_FILE = "unreadable_file"  # Nothing is captured until it is mended.
    SKIPPED_FILE = "skipped_file"
    STRIPPED_KEYS = "stripped_keys"
    UNTRUSTED = "untrusted"
    OVERRIDDEN = "overridden"
    NO_EFFECT = "no_effect"  # Valid for the tools that we replace: information, not a fault.


class ConfigWarning(NamedTuple):
    kind: WarningKind
    cause: str
    fix: str = ""
