"""The user's certificates and proxies, for every request that leaves this computer."""

import ipaddress
import ssl
from collections.abc import Mapping
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import certifi
import httpx

from ovmem.errors import ConfigError
from ovmem.text.masking import mask

CA_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def certificates(env: Mapping[str, str]) -> ssl.SSLContext:
    """Trusts what the system trusts, and the files that the CA variables name. It costs 18 ms."""
    import truststore  # Saves 5 ms for http://.

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(certifi.where())  # A bare container has no store of its own.
    for name in filter(env.get, CA_VARIABLES):
        try:
            context.load_verify_locations(env[name])
        except OSError as error:
            cause = f"{name} names {env[name]}, which is not a readable file of certificates ({error})."
            raise ConfigError(cause, fix=f"Correct or unset {name}.") from error
    return context


def proxy_for(url: str, env: Mapping[str, str]) -> httpx.Proxy | None:
    """The proxy that the variables, or else the system's settings, give for ``url``. Loopback has none."""
    target = urlsplit(url)
    if _is_loopback(target.hostname or "") or proxy_bypass(target.netloc):
        return None
    proxies = getproxies()
    if not (given := proxies.get(target.scheme) or proxies.get("all")):
        return None
    scheme, _, address = given.strip().rpartition("://")
    # GNOME and several proxy programs write socks:// for SOCKS5.
    scheme = {"": "http", "socks": "socks5"}.get(scheme.lower(), scheme.lower())
    try:
        return httpx.Proxy(
            f"{scheme}://{address}", ssl_context=certificates(env) if scheme == "https" else None
        )
    except (ValueError, httpx.InvalidURL):
        fix = f"Give an http://, https:// or socks5:// proxy, or add {target.hostname} to NO_PROXY."
        raise ConfigError(f"The proxy {mask(given)} cannot be used.", fix=fix) from None


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
