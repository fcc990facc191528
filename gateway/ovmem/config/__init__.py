"""Settings, the server's address and key, and the project, from variables and files."""

from ovmem.config.layers import ConfigWarning, WarningKind
from ovmem.config.loader import Config, Loader
from ovmem.config.server import Server, normalise_url
from ovmem.config.settings import Settings

__all__ = ["Config", "ConfigWarning", "Loader", "Server", "Settings", "WarningKind", "normalise_url"]
