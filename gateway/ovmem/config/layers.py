"""Settings from layers of raw values. The first layer with a readable value wins."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

from ovmem.config.settings import DECLARED, GROUPS, WORKSPACE_KEYS, Declaration, Settings

DEFAULT = "default"  # The source of a value that nobody set.
SWITCHES = {
    **dict.fromkeys(("1", "true", "yes", "on"), True),
    **dict.fromkeys(("0", "false", "no", "off"), False),
}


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
    """A fault in the settings that the doctor should mention, and that does not stop memory from working."""

    kind: WarningKind
    cause: str
    fix: str = ""


class Layer(NamedTuple):
    source: str  # A variable's name or a file's path.
    values: Mapping[str, Any]  # By setting key, as written.
    workspace: bool = False  # Lists add up across these layers.
    checked_in: bool = False

    def given(self, declared: Declaration) -> Iterator[tuple[str, Any]]:
        """The keys and values that this layer has for a setting, the current name first."""
        for key in (declared.key, *declared.old):
            raw = self.values.get(key)
            if raw is not None and (not isinstance(raw, str) or raw.strip()):
                yield key, raw


def from_variables(env: Mapping[str, str]) -> list[Layer]:
    return [
        Layer(each.variable, {each.key: env[each.variable]})
        for each in DECLARED.values()
        if each.variable in env
    ]


def flatten(block: Mapping[str, Any], groups: Sequence[str] = GROUPS) -> dict[str, Any]:
    """``block`` with the members of its ``groups`` under dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in block.items():
        if key in groups and isinstance(value, dict):
            flat |= {f"{key}.{inner}": member for inner, member in value.items()}
        else:
            flat[key] = value
    return flat


def resolve(layers: Sequence[Layer]) -> tuple[Settings, dict[str, str]]:
    """The settings, and the source of each."""
    values: dict[str, Any] = {}
    sources = dict.fromkeys(DECLARED, DEFAULT)
    for name, declared in DECLARED.items():
        found = list(readable(declared, layers))
        if found:
            layer, value = found[0]
            if layer.workspace and isinstance(value, tuple):
                value = _added_up([each for layer, each in reversed(found) if layer.workspace])
            values[name], sources[name] = value, layer.source
    if "timeout_ms" in values:
        values.setdefault("capture_timeout_ms", 2 * values["timeout_ms"])
    return Settings(**values), sources


def readable(declared: Declaration, layers: Sequence[Layer]) -> Iterator[tuple[Layer, Any]]:
    for layer in layers:
        for _, raw in layer.given(declared):
            try:
                yield layer, parse(declared, raw)
            except ValueError:
                continue  # The audit reports it.


def unreadable(
    declared: Declaration, layers: Sequence[Layer], *, strongest_only: bool = False
) -> Iterator[ConfigWarning]:
    """A warning for each value that cannot be read; with ``strongest_only``, until one can."""
    for layer in layers:
        for key, raw in layer.given(declared):
            try:
                parse(declared, raw)
            except ValueError as expected:
                names = {own: name for name, own in WORKSPACE_KEYS.items()} if layer.workspace else {}
                cause = f"{names.get(key, key)} in {layer.source} cannot be read, and is ignored."
                yield ConfigWarning(WarningKind.UNREADABLE_VALUE, cause, f"Set it to {expected}.")
            else:
                if strongest_only and not layer.workspace:  # The lists of a workspace's files add up.
                    return


def parse(declared: Declaration, raw: Any) -> Any:
    """The value that ``raw`` stands for. A ValueError says what was expected."""
    if isinstance(declared.default, tuple):
        return _strings(raw)
    if declared.name == "peer_source" and (isinstance(raw, list) or "," in str(raw)):
        return _strings(raw)
    word = str(raw).strip().lower()
    if isinstance(declared.default, bool):
        if word not in SWITCHES:
            raise ValueError("true or false")
        return SWITCHES[word]
    if declared.choices:
        if "off" in declared.choices and word in SWITCHES:
            return declared.default if SWITCHES[word] else "off"
        if word not in declared.choices:
            raise ValueError(" or ".join(declared.choices))
        return word
    if declared.limits:
        return type(declared.default)(_clamped(word, *declared.limits))
    if type(raw) not in (str, int) or "\0" in word:
        raise ValueError("text")
    return str(raw).strip()


def _clamped(word: str, lowest: float, highest: float) -> float:
    try:
        number = float(word)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise ValueError(f"a number from {lowest} to {highest}")
    return min(max(number, lowest), highest)


def _strings(raw: Any) -> tuple[str, ...]:
    if isinstance(raw, str):
        try:
            raw = json.loads(raw) if raw.lstrip().startswith("[") else raw.split(",")
        except ValueError:
            raw = raw.split(",")
    if not isinstance(raw, list) or not all(isinstance(item, str) for item in raw):
        raise ValueError("a list of strings")
    return tuple(filter(None, map(str.strip, raw)))


def _added_up(lowest_first: list[Any]) -> tuple[str, ...]:
    items: tuple[str, ...] = ()
    for value in lowest_first:
        if not isinstance(value, tuple):
            items = ()
        else:
            items = value[1:] if value[:1] == ("!reset",) else items + value
    return tuple(dict.fromkeys(items))
