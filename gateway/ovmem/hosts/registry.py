"""The hosts that ovmem serves. The handshake imports this, so each is loaded only when it is asked for."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ovmem.hosts.interface import Host

# Each has a folder here, whose host.py defines HOST.
NAMES = ("claude-code", "opencode", "codex", "gemini", "copilot")
DEFAULT = NAMES[0]

_loaded: "dict[str, Host]" = {}


def named(name: str) -> "Host":
    if name not in _loaded:
        from importlib import import_module

        _loaded[name] = import_module(f"ovmem.hosts.{name.replace('-', '_')}.host").HOST
    return _loaded[name]


def every() -> "list[Host]":
    return list(map(named, NAMES))


def with_prefix(prefix: str) -> "Host":
    return next(host for host in map(named, NAMES) if host.prefix == prefix)
