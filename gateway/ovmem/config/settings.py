"""Every setting, declared once. Keys, variables, parsing and docs/settings.md all follow from this."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

GROUPS = ("injection", "compaction")  # Objects in a file: injection_enabled is injection.enabled.
HOUR_MS = 3_600_000
# What a file inside a project may set, and under which name.
WORKSPACE_KEYS = {
    "peer.id": "peerId",
    "peer.source": "peerSource",
    "recall.enabled": "autoRecall",
    "recall.peer_scope": "recallPeerScope",
    "recall.dedup_turns": "recallDedupTurns",
    "recall.max_items": "recallLimit",
    "recall.score_threshold": "scoreThreshold",
    "capture.enabled": "autoCapture",
    "capture.commit_token_threshold": "commitTokenThreshold",
    "bypass.session_patterns": "bypassSessionPatterns",
}


def _setting(default: T, description: str, **details: Any) -> T:
    return field(default=default, metadata={"description": description, **details})


@dataclass(frozen=True)
class Settings:
    enabled: bool = _setting(True, "Turns all of ovmem on or off.", variable="OPENVIKING_MEMORY_ENABLED")
    server: str = _setting(
        "auto", "`off` keeps memory local, whatever is configured.", choices=("auto", "off")
    )
    sync_memories: bool = _setting(
        True, "Sends new memories to the server, and takes in those of your other computers."
    )
    agent_id: str = _setting("claude-code", "Sent as `X-OpenViking-Agent`. It does not separate memories.")
    timeout_ms: int = _setting(
        15_000, "Limit for our own requests to the server.", limits=(1000, 300_000), old=("requestTimeoutMs",)
    )
    mcp_tool_call_timeout_ms: int = _setting(
        600_000, "Limit for a forwarded tool call.", limits=(1000, 24 * HOUR_MS)
    )
    mcp_enabled: bool = _setting(True, "`false` lists no tools; recall and capture go on.")
    storage_path: str = _setting("", "Folder of the Markdown store; `~/.openviking/memory` if unset.")

    peer_id: str = _setting("", "A fixed peer id, in place of a derived one.", old=("peer_id",))
    peer_source: str | tuple[str, ...] = _setting(
        "git", "How the peer is derived: `git`, `cwd`, `none`, a template or a list of templates."
    )
    workspace_peer: bool = _setting(True, "`false` derives no peer.")

    auto_recall: bool = _setting(True, "Recalls memories for each prompt.")
    recall_limit: int = _setting(6, "Most memories for one prompt.", limits=(1, 50))
    score_threshold: float = _setting(
        0.01, "Lowest cosine similarity of a server's hit.", limits=(0, 1), old=("recallScoreThreshold",)
    )
    min_query_length: int = _setting(
        3, "A shorter prompt recalls nothing.", limits=(1, 64), old=("recallMinQueryLength",)
    )
    recall_peer_scope: str = _setting(
        "actor",
        "`actor` is this project and the user's level; `all` is every project.",
        choices=("actor", "all"),
    )
    recall_query_filters: tuple[str, ...] = _setting((), "Filters for a prompt, before it becomes a query.")
    recall_exclude_uris: tuple[str, ...] = _setting((), "Nothing under these URIs is recalled.")
    recall_dedup_turns: int = _setting(5, "Turns before a memory may be injected again.", limits=(0, 20))
    skill_experience: bool = _setting(False, "Recalls what is known about a skill when it is used.")
    skill_experience_limit: int = _setting(3, "Most memories for one skill.", limits=(1, 50))
    semantic: str = _setting("auto", "`off` searches local memories by words alone.", choices=("auto", "off"))
    semantic_model: str = _setting(
        "Xenova/all-MiniLM-L6-v2", "The ONNX sentence model: a Hugging Face name or a folder."
    )

    no_auto_inject: bool = _setting(False, "`true` leaves out the briefing at the start of a session.")
    injection_enabled: bool = _setting(True, "`false` leaves out the briefing too.")
    injection_max_memories: int = _setting(100, "Most memories in the briefing.", limits=(0, 100))
    injection_diary_lookback_days: int = _setting(3, "Days of diary in the briefing.", limits=(0, 365))
    injection_inject_on: str = _setting(
        "first", "Which prompts carry the briefing.", choices=("first", "always")
    )

    auto_capture: bool = _setting(
        True, "Captures conversations and keeps the diary.", old=("syncTurns", "autoCaptureEnabled")
    )
    capture_mode: str = _setting(
        "semantic", "`keyword` captures only messages with a trigger phrase.", choices=("semantic", "keyword")
    )
    capture_max_length: int = _setting(
        24_000, "A longer message is cut to this before it goes to a server.", limits=(200, 100_000)
    )
    capture_timeout_ms: int = _setting(
        30_000, "Limit for a capture request; twice `timeoutMs` if unset.", limits=(1000, 600_000)
    )
    capture_assistant_turns: bool = _setting(False, "Captures the assistant's text too.")
    capture_filters: tuple[str, ...] = _setting((), "Filters for a message, before it is captured.")
    extraction_scope: str = _setting(
        "project",
        "`user` lets the server's extractor file facts at the user's level too.",
        choices=("project", "user"),
    )
    commit_token_threshold: int = _setting(
        20_000, "Waiting tokens at which the server extracts memories.", limits=(1000, 1_000_000)
    )
    auto_capture_delay_ms: int = _setting(
        10_000,
        "Idle time before OpenCode's diary entry and summary are written; turns are saved at once.",
        limits=(0, HOUR_MS),
    )
    history: str = _setting("on", "`off` keeps no history of conversations.", choices=("on", "off"))
    history_days: int = _setting(0, "Days for which history is kept; 0 is for good.", limits=(0, 36_500))
    compaction_enabled: bool = _setting(True, "Folds old diary days into monthly files.")
    compaction_max_diary_age_days: int = _setting(30, "Age at which a day is folded.", limits=(1, 36_500))

    summary_model: str = _setting("", "Claude Code's model for session summaries; none are made if unset.")
    opencode_provider: str = _setting("", "OpenCode's provider for session summaries.")
    opencode_model: str = _setting("", "OpenCode's model for session summaries; none are made if unset.")
    summary_calls_per_day: int = _setting(20, "Most model calls for summaries in a day.", limits=(0, 1000))

    bypass_session: bool = _setting(False, "Neither recalls nor captures.")
    bypass_session_patterns: tuple[str, ...] = _setting(
        (), "Globs for the session ids and folders to bypass.", old=("bypassPatterns",)
    )
    show_toasts: bool = _setting(True, "Shows notices in OpenCode.")
    debug: bool = _setting(False, "Keeps a debug log.")
    debug_log_path: str = _setting(
        "", "That log; `~/.openviking/logs/cc-hooks.log` if unset.", variable="OPENVIKING_DEBUG_LOG"
    )
    log_ranking_details: bool = _setting(False, "Adds each candidate's scores to that log.")


class Declaration(NamedTuple):
    name: str
    key: str
    variable: str
    default: Any
    description: str
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    old: tuple[str, ...] = ()


def _key(name: str) -> str:
    first, *rest = name.split("_")
    if first in GROUPS:
        return f"{first}.{_key('_'.join(rest))}"
    return first + "".join(map(str.title, rest))


DECLARED = {
    each.name: Declaration(
        each.name,
        _key(each.name),
        default=each.default,
        **{"variable": f"OPENVIKING_{each.name.upper()}", **each.metadata},
    )
    for each in fields(Settings)
}
