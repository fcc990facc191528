"""Versions of one memory, and how they merge. No I/O, and no clock.

Each field has a *past*, its history: a hash for every value that it has had, the present one last. The
hash covers the value and how often the field had it before, so two computers that make the same change agree
on it. When someone changes or removes a text, its past also gets a *dropped* hash; a text that only lost a
conflict gets none. An *alias* is a hash that lets another spelling count as the present value, as when the
server hides a secret in it.

``merge`` keeps these invariants:

- Its result does not depend on the order of its inputs, and merging it with any of them changes nothing.
- A forget beats everything, and holds neither text nor hashes.
- A text is dropped only by a version whose past has it: by someone who saw it, and changed or removed it.
- Of several texts that nobody dropped, one stays, and each other is given back as a rival.
- An edit beats a removal that did not know of it.
- A version with no past for a field, as from an ovmem that lacks the field, does not change it.
"""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ovmem.text import placeholders

Hashes = tuple[str, ...]

# A field that has never had another value than this has no past. An empty title is derived from the text.
DEFAULTS = dict.fromkeys(("text", "title", "tags", "peer", "turn", "forbids", "corrects"), "") | {
    "type": "fact"
}


@dataclass(frozen=True)
class Version:
    values: Mapping[str, str] = field(default_factory=dict)  # Empty once it is removed or forgotten.
    pasts: Mapping[str, Hashes] = field(default_factory=dict)
    forgotten: bool = False


FORGOTTEN = Version(forgotten=True)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


def changed(pasts: Mapping[str, Hashes], values: Mapping[str, str]) -> Version:
    """The version that has these values, and follows the one with these pasts."""
    after = {
        name: _extended(pasts.get(name, ()), values[name])
        for name, default in DEFAULTS.items()
        if pasts.get(name) or values[name] != default
    }
    if (before := pasts.get("text")) and before[-1] != after["text"][-1]:
        after["text"] = _ending_with([*after["text"], _dropped(before)], after["text"][-1])
    return Version(values, after)


def differing(pasts: Mapping[str, Hashes], values: Mapping[str, str]) -> list[str]:
    """The fields in which these values are not the present ones."""
    return [name for name, past in changed(pasts, values).pasts.items() if past != pasts.get(name)]


def with_aliases(version: Version, values: Mapping[str, str]) -> Version:
    """The same version, for which these values count as the present ones too."""
    pasts = dict(version.pasts)
    for name in pasts.keys() & differing(pasts, values):
        pasts[name] = _ending_with([*pasts[name], _alias(pasts[name], values[name])], pasts[name][-1])
    return replace(version, pasts=pasts)


def removed(pasts: Mapping[str, Hashes]) -> Version:
    """The version that takes a memory away, as when another replaces it."""
    past = pasts["text"]
    return Version({}, {"text": _ending_with(past, _dropped(past))})


def with_earlier(
    pasts: Mapping[str, Hashes], earlier: Mapping[str, Hashes], values: Mapping[str, str]
) -> dict[str, Hashes]:
    """These pasts, with the hashes of a first version that has since given way to these values."""
    after = dict(pasts)
    for name in earlier.keys() & (values.keys() or {"text"}):
        first = _hash(values.get(name, ""), 0)
        if earlier[name] != (first,):
            past = pasts.get(name) or (first,)
            after[name] = _ending_with([*past, *earlier[name]], past[-1])
    return after


def had(pasts: Mapping[str, Hashes], text: str) -> bool:
    return _hash(text, 0) in pasts.get("text", ())


def merge(versions: Sequence[Version]) -> tuple[Version, list[Version]]:
    """The version that follows all of these, and a first version for each rival text."""
    if any(version.forgotten for version in versions):
        return FORGOTTEN, []
    versions = [_in_one_spelling(version, versions) for version in versions]
    latest = _latest(versions, "text")
    texts = sorted({version.values["text"] for version in latest if version.values})
    if not texts:
        return Version({}, {"text": _joined(versions, "text", latest)}), []
    live = [version for version in versions if version.values]
    values, pasts = {}, {}
    for name in DEFAULTS:
        among = versions if name == "text" else live
        heads = [version for version in _latest(among, name) if version.values]
        value = min((head.values["text"] != texts[0], head.values[name]) for head in heads)[1]
        if name == "tags" and any(head.values[name] != value for head in heads):
            value = ",".join(sorted({tag for head in heads for tag in head.values[name].split(",") if tag}))
        values[name] = value
        if any(version.pasts.get(name) for version in among):
            holders = [head for head in heads if head.values[name] == value]
            pasts[name] = _extended(_joined(among, name, holders or heads), value)
    rivals = [
        min((each.values for each in live if each.values["text"] == text), key=lambda it: sorted(it.items()))
        for text in texts[1:]
    ]
    return Version(values, pasts), [changed({}, rival) for rival in rivals]


def _in_one_spelling(version: Version, versions: Sequence[Version]) -> Version:
    """The version with each value as the server spells it, where another version shows that."""
    hidden = {
        name: value
        for other in versions
        for name, value in other.values.items()
        if placeholders.SERVERS.search(value) and name in version.values
        if other.pasts.get(name, ())[-1:] == version.pasts.get(name, ())[-1:]
    }
    return replace(version, values={**version.values, **hidden}) if hidden else version


def _latest(versions: Sequence[Version], name: str) -> list[Version]:
    """Those whose value of the field no other has gone past.

    Two can each have gone past the other's. Then both count, unless just one was dropped on purpose.
    """

    def knows(one: Version, other: Version) -> bool:
        return not other.pasts.get(name) or other.pasts[name][-1] in one.pasts.get(name, ())

    latest = [
        version
        for version in versions
        if not any(knows(other, version) and not knows(version, other) for other in versions)
    ] or list(versions)
    hashes = {each for version in versions for each in version.pasts.get(name, ())}
    return [each for each in latest if name != "text" or _dropped(each.pasts[name]) not in hashes] or latest


def _joined(versions: Sequence[Version], name: str, heads: Sequence[Version]) -> Hashes:
    hashes = [each for version in versions for each in version.pasts.get(name, ())]
    return _ending_with(hashes, min(head.pasts[name][-1] for head in heads))


def _extended(past: Hashes, value: str) -> Hashes:
    if past and _alias(past, value) in past:
        return past
    hashes = (_hash(value, times) for times in itertools.count())
    return _ending_with(past, next(each for each in hashes if each not in past[:-1]))


def _ending_with(hashes: Sequence[str], last: str) -> Hashes:
    return (*sorted({*hashes} - {last}), last)


def _dropped(past: Hashes) -> str:
    return digest(f"left {past[-1]}")


def _alias(past: Hashes, value: str) -> str:
    return digest(f"alias {past[-1]} {value}")


def _hash(value: str, times: int) -> str:
    return digest(f"{times} {value}")
