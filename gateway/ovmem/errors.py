"""The error family. Each error says what happened and what to do, and never holds a key.

OvmemError
├── ConfigError   a settings file or variable cannot be used
├── InputError    an argument cannot be used
├── StoreError    one of our files cannot be read or written
├── InstallError  dependencies or the model could not be installed
└── ServerError   the OpenViking server did not give what was asked
"""

from enum import StrEnum


class OvmemError(Exception):
    def __init__(self, cause: str, *, fix: str = "") -> None:
        super().__init__(f"{cause} {fix}".strip())
        self.cause = cause
        self.fix = fix


class ConfigError(OvmemError):
    pass


class InputError(OvmemError):
    pass


class StoreError(OvmemError):
    pass


class InstallError(OvmemError):
    pass


class Fault(StrEnum):
    """How a request to the server went wrong."""

    UNREACHABLE = "unreachable"  # Nothing was sent.
    CUT = "cut"  # The request may have been carried out.
    TIMEOUT = "timeout"  # So may this one.
    AUTH = "auth"
    STATUS = "status"
    GARBLED = "garbled"  # A success status with a body that is not the server's.


class Refusal(StrEnum):
    """What a failing status means. The server's words are read once, in ``openviking.failures``."""

    OTHER = "other"
    MISSING = "missing"  # No such file, session or task.
    EXISTS = "exists"
    BAD_URI = "bad_uri"  # One that this server does not have, or that this user may not use.
    NO_ROUTE = "no_route"
    BLOCKED = "blocked"  # The service has the route, and does not offer it.
    ROOT_KEY = "root_key"
    NO_IDENTITY = "no_identity"  # Trusted mode, with no account and user.
    STARTING = "starting"
    PROTOCOL = "protocol"  # It does not speak that version of MCP.


class ServerError(OvmemError):
    def __init__(
        self,
        fault: Fault,
        cause: str,
        *,
        fix: str = "",
        status: int = 0,
        refusal: Refusal = Refusal.OTHER,
        server_message: str = "",
        retry_after_s: float = 0,
    ) -> None:
        super().__init__(cause, fix=fix)
        self.fault = fault
        self.status = status
        self.refusal = refusal
        self.server_message = server_message
        self.retry_after_s = retry_after_s
