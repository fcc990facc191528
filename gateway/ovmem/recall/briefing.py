"""What a session, or a subagent, is told at its start."""

from ovmem.app import Context
from ovmem.model import Entry

DIARY_ENTRIES = 3


def briefing(ctx: Context, *, sessions: bool = True) -> list[Entry]:
    """Standing preferences, then this project's latest sessions."""
    settings = ctx.settings
    if settings.no_auto_inject or not settings.injection_enabled:
        return []
    store, here = ctx.store, ctx.view("project")
    preferences = store.entries(here, type="preference", limit=settings.injection_max_memories)
    days = settings.injection_diary_lookback_days if sessions else 0
    return preferences + (store.diary.recent(here, days)[:DIARY_ENTRIES] if days else [])
