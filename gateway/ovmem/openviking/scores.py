"""Tells what a server's scores mean.

Since 0.4.22 the local index gives (1 + cosine) / 2, but other indexes and rerankers under the same
version give a plain cosine, or something like one. What unrelated texts get tells them apart: about
0.5 on the shifted scale, and about 0 on the plain one.
"""

from collections.abc import Sequence
from enum import Enum

SHIFTED_SINCE = (0, 4, 22)
UNRELATED = "the otter hums beside a purple glacier"
# Shifted, these would be cosines of -0.4 and -0.16, which texts do not reach, singly and as a median.
LOWEST_SHIFTED, LOWEST_SHIFTED_MEDIAN = 0.3, 0.42


class Scale(Enum):
    PLAIN = "plain"
    SHIFTED = "shifted"

    def cosine(self, score: float) -> float:
        return 2 * score - 1 if self is Scale.SHIFTED else score


def must_be_plain(release: tuple[int, ...], scores: Sequence[float]) -> bool:
    """Whether the version, or the scores of any search, rule the shifted scale out."""
    return () < release < SHIFTED_SINCE or min(scores) < LOWEST_SHIFTED


def from_unrelated(scores: Sequence[float]) -> Scale | None:
    """The scale that a search for ``UNRELATED`` shows; None when its scores fit both."""
    if not scores or sorted(scores)[len(scores) // 2] < LOWEST_SHIFTED_MEDIAN:
        return Scale.PLAIN
    return Scale.SHIFTED if max(scores) >= 0.5 else None
