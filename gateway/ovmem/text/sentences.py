"""Splits text into sentences. A line break ends one too, so a list's item or a line of code is a sentence."""

from ovmem.text.patterns import Lazy

# A full stop ends nothing after a list's number, an initial or a common abbreviation.
_STOP = r"(?<!\b\d)(?<!\b\d\d)(?<!\b[a-z]\.[a-z])(?<!\bvs)(?<!\betc)\."
_SENTENCE = Lazy(rf"(?m)\S.*?(?:(?:{_STOP}|[?!])[\"'”’)*]{{0,3}}(?=\s)|[。？！][”’）」]?|$)")


def sentence_spans(text: str) -> list[tuple[int, int]]:
    """Where each sentence starts and ends, without the space around it."""
    return [(found.start(), found.start() + len(found[0].rstrip())) for found in _SENTENCE.finditer(text)]


def sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in sentence_spans(text)]
