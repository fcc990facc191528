"""What a session, or a subagent, is told at its start."""

from ovmem.app import App, view
from ovmem.config import Config
from ovmem.model import Entry

DIARY_ENTRIES = 3


def briefing(app: App, config: Config, *, diary: bool = True) -> list[Entry]:
    """Standing preferences, then this project's latest sessions."""
    settings = config.settings
    if settings.no_auto_inject or not settings.injection_enabled:
        return []
    store, here = app.store(config), view(config, "project")
    preferences = store.entries(here, type="preference", limit=settings.injection_max_memories)
    days = settings.injection_diary_lookback_days if diary else 0
    return preferences + (store.diary.recent(here, days)[:DIARY_ENTRIES] if days else [])
