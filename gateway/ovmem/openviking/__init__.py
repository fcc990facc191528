"""Everything that speaks to an OpenViking server."""
