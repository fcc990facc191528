"""The variables that name certificates, for the doctor."""

from ovmem.system.network import CA_VARIABLES

__all__ = ["CA_VARIABLES"]
