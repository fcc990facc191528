"""Everything that speaks to an OpenViking server."""

import sys

# httpx would import click and rich, if present, for a command line of its own: 15 to 50 ms.
sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
