"""A regular expression that is compiled at its first use, so that importing many costs nothing."""

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    Lazy = re.compile
else:

    class Lazy:
        def __init__(self, pattern: str, flags: int = 0) -> None:
            self._source = pattern, flags

        def __getattr__(self, name: str) -> Any:
            found = getattr(re.compile(*self._source), name)
            setattr(self, name, found)  # Later uses do not come here.
            return found
