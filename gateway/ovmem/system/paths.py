"""Where our files live. The handshake and the status line import this, so it needs only ``os``."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

_NAMING_PATHS = (
    *(
        f"OPENVIKING_{name}"
        for name in ("HOME", "STATE_DIR", "PENDING_DIR", "CLI_CONFIG_FILE", "CONFIG_FILE")
    ),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
)


def made_absolute(env: "Mapping[str, str]") -> dict[str, str]:
    """The variables, fit for a process that has another current folder."""
    return {**env, **{name: path for name in _NAMING_PATHS if (path := _moved(env, name))}}


def user_home(env: "Mapping[str, str]") -> str:
    names = ("USERPROFILE", "HOME") if os.name == "nt" else ("HOME", "USERPROFILE")
    return env.get(names[0]) or env.get(names[1]) or os.path.expanduser("~")


def expand(env: "Mapping[str, str]", path: str) -> str:
    """``path`` with a leading ``~`` replaced by the home folder."""
    return user_home(env) + path[1:] if path[:2] in ("~", "~/", "~" + os.sep) else path


def base(env: "Mapping[str, str]") -> str:
    return os.path.join(user_home(env), ".openviking")


def home(env: "Mapping[str, str]") -> str:
    return _moved(env, "OPENVIKING_HOME") or base(env)


def state(env: "Mapping[str, str]") -> str:
    return _moved(env, "OPENVIKING_STATE_DIR") or os.path.join(home(env), "state")


def data(env: "Mapping[str, str]") -> str:
    """The outbox, the index and the trust records."""
    return os.path.join(home(env), "ovmem")


def gateway_starting(env: "Mapping[str, str]", host: str, parent: object) -> str:
    """A file that exists while a gateway of that host process is on its way to the core."""
    return os.path.join(data(env), "locks", f"starting-{host}-{parent}")


def history(env: "Mapping[str, str]") -> str:
    """Outside the store's folder, which people keep in git."""
    return os.path.join(home(env), "history")


def pending(env: "Mapping[str, str]") -> str:
    """The upstream plugin's queue of unsent writes."""
    return _moved(env, "OPENVIKING_PENDING_DIR") or os.path.join(base(env), "pending")


def cli_conf(env: "Mapping[str, str]") -> str:
    return _moved(env, "OPENVIKING_CLI_CONFIG_FILE") or os.path.join(base(env), "ovcli.conf")


def server_conf(env: "Mapping[str, str]") -> str:
    return _moved(env, "OPENVIKING_CONFIG_FILE") or os.path.join(base(env), "ov.conf")


def _moved(env: "Mapping[str, str]", variable: str) -> str:
    path = env.get(variable, "").strip()
    return path and os.path.abspath(expand(env, path))
