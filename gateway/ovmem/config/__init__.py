"""Settings, the server's address and key, and the project, from variables and files."""

from ovmem.config.loader import Config, Loader
from ovmem.config.server import Server
from ovmem.config.settings import Settings
from ovmem.config.urls import normalise_url
from ovmem.config.warning import ConfigWarning, WarningKind

__all__ = ["Config", "ConfigWarning", "Loader", "Server", "Settings", "WarningKind", "normalise_url"]
