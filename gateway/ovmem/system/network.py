"""The user's certificates and proxies, for every request that leaves this computer."""

import ipaddress
import ssl
from collections.abc import Mapping
from urllib import request
from urllib.parse import urlsplit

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
    if folder := env.get("SSL_CERT_DIR"):
        context.load_verify_locations(capath=folder)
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
    proxies = {} if _is_loopback(target.hostname or "") else _proxies(target.netloc, env)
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


def _proxies(address: str, env: Mapping[str, str]) -> dict[str, str]:
    """By scheme. urllib would read the process's variables, and those are not the session's."""
    by_case = sorted(env, key=lambda name: name.endswith("_proxy"))  # The lower-case name wins.
    named = {name[:-6].lower(): env[name] for name in by_case if name.lower().endswith("_proxy")}
    if proxies := {scheme: proxy for scheme, proxy in named.items() if proxy}:
        return {} if request.proxy_bypass_environment(address, proxies) else proxies  # type: ignore[attr-defined]
    system = getattr(request, "getproxies_macosx_sysconf", None) or getattr(
        request, "getproxies_registry", None
    )
    return system() if system and not request.proxy_bypass(address) else {}


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
