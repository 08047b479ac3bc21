"""Converting a SQLAlchemy URL into one that means the same to libpq."""

import math
import re
from urllib.parse import parse_qsl, quote, unquote, urlencode

_SCHEME = re.compile(r"postgres(?:ql)?(?P<driver>\+\w+)?://")
# SQLAlchemy lets a user hold "@" and a password "/". A port, a database and a query are no login.
_LOGIN = re.compile(r"(?P<user>[^:/?]*)(?::(?!\d+[/,][^@]*\?)(?P<password>[^@]*))?@")
_HOST_AND_PORT = re.compile(r"([^:]*):(\d*)")
# Without a driver's name a URL is libpq's own, unless it has what only SQLAlchemy can mean:
# a plus for a space between options, or a port within `host=`.
_NOT_LIBPQ = re.compile(r"[?&](options=[^&]*(-c\+|\+-)|host=[\w.-]*(:|%3A)\d+(&|$))", re.IGNORECASE)

_ABOUT_THE_DRIVER = {
    "async_fallback",
    "autocommit",
    "command_timeout",
    "max_cacheable_statement_size",
    "max_cached_statement_lifetime",
    "prepare_threshold",
    "prepared_statement_cache_size",
    "statement_cache_size",
    "tcp_keepalive",
}
"""These tune the application's driver, and say nothing of where or how to connect."""
_SSL_MODES = {"true": "require", "false": "disable"}


def as_libpq(dsn: str) -> str:
    """Any other DSN is returned as it is. Raises ValueError for a timeout that is no number."""
    scheme = _SCHEME.match(dsn)
    if not scheme or not (scheme["driver"] or _NOT_LIBPQ.search(dsn)):
        return dsn
    login, rest = "", dsn[scheme.end() :]
    if given := _LOGIN.match(rest):
        parts = (quote(unquote(part), safe="") for part in given.groups() if part is not None)
        login, rest = ":".join(parts) + "@", rest[given.end() :]
    place, _, query = rest.partition("?")
    query = urlencode(_parameters(parse_qsl(query)), quote_via=quote)
    return f"postgresql://{login}{place}{query and '?'}{query}"


def _parameters(pairs: list[tuple[str, str]]) -> dict[str, str]:
    found: dict[str, str] = {}
    hosts, ports = [], []
    for name, value in pairs:
        if name == "host":
            both = _HOST_AND_PORT.fullmatch(value)
            hosts.append(both[1] if both else value)
            ports.append(both[2] if both else "")
        elif name == "port" and name in found:
            found[name] += f",{value}"
        elif name == "ssl":
            found["sslmode"] = _SSL_MODES.get(value.lower(), value.replace("_", "-"))
        elif name == "direct_tls":
            found["sslnegotiation"] = "direct" if value.lower() in ("true", "1") else "postgres"
        elif name == "timeout":
            found["connect_timeout"] = str(math.ceil(float(value)))
        elif name == "database":
            found["dbname"] = value
        elif name == "unix_sock":
            found["host"], _, found["port"] = value.rpartition("/.s.PGSQL.")
        elif name not in _ABOUT_THE_DRIVER:
            found[name] = value
    if hosts:
        found["host"] = ",".join(hosts)
    if any(ports):
        found["port"] = ",".join(ports)
    return found
