"""Who may read the site: which Host headers are its own, the token, and a browser's login."""

import hmac
import ipaddress
import re
import socket
import time
from collections.abc import Collection
from urllib.parse import parse_qs, quote

from fleetprof.errors import FleetprofError
from fleetprof.server.web.assets import asset, asset_text
from fleetprof.server.web.exchange import Environ, RequestError, Response

_HOST_HEADER = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9_.-]+?)\.?)(?::\d{1,5})?")
# Nobody can register a name under these.
_PRIVATE_SUFFIXES = (".svc", ".cluster.local", ".internal")
_LOGIN_SECONDS = 7 * 86400
_LONGEST_FORM = 4096
_LOGIN_ASSETS = ("/static/style.css", "/static/icon.svg")
_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="fleetprof"'}


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def is_loopback(name: str) -> bool:
    address = _address(name)
    return address.is_loopback if address else name.lower() == "localhost"


class Access:
    def __init__(self, host: str, token: str | None, allowed_hosts: Collection[str] = ()) -> None:
        if not token and not is_loopback(host):
            raise FleetprofError(
                f"other machines can reach {host}, so the web page needs a token: set FLEETPROF_TOKEN, "
                "or listen on 127.0.0.1"
            )
        self._token = (token or "").encode()
        own = (host, socket.gethostname()) if token else ()
        self._names = {name.lower() for name in (*own, *allowed_hosts)}
        # Browsers send a host's cookies to all of its ports, so each token has a cookie of its own.
        self._cookie = f"fleetprof-{self._signed('name')[:4]}"

    def intercept(self, environ: Environ) -> Response | None:
        """Gives None for a request that may go on, and the login's pages; raises for any other."""
        if not self._is_own(environ.get("HTTP_HOST", "")):
            raise RequestError("the Host header names another server: allow the name with --allow-host", 403)
        path, method = environ["PATH_INFO"], environ["REQUEST_METHOD"]
        if self._token and (method, path) == ("POST", "/"):
            return self._log_in(environ)
        if method not in ("GET", "HEAD"):
            raise RequestError("the server is read-only", 405, {"Allow": "GET, HEAD"})
        if not self._token or self._has_token(environ) or self._has_logged_in(environ):
            return None
        if path == "/":
            return _login_page("")
        if path in _LOGIN_ASSETS:
            return asset(environ)
        raise RequestError("send the token as `Authorization: Bearer TOKEN`", 401, _CHALLENGE)

    def _is_own(self, header: str) -> bool:
        """A foreign name is one that a stranger's DNS could point here, for their page to read this one."""
        if not (found := _HOST_HEADER.fullmatch(header.lower())):
            return False
        name = found[1] or found[2]
        if is_loopback(name) or name in self._names:
            return True
        is_private = _address(name) is not None or "." not in name or name.endswith(_PRIVATE_SUFFIXES)
        return bool(self._token) and is_private

    def _has_token(self, environ: Environ) -> bool:
        scheme, _, given = environ.get("HTTP_AUTHORIZATION", "").partition(" ")
        return scheme.lower() == "bearer" and hmac.compare_digest(
            given.encode("latin-1").strip(), self._token
        )

    def _signed(self, text: str) -> str:
        return hmac.new(self._token, f"login {text}".encode(), "sha256").hexdigest()

    def _has_logged_in(self, environ: Environ) -> bool:
        found = re.search(rf"\b{self._cookie}=([0-9]{{1,12}})\.([0-9a-f]+)", environ.get("HTTP_COOKIE", ""))
        if not found:
            return False
        return hmac.compare_digest(found[2], self._signed(found[1])) and int(found[1]) > time.time()

    def _log_in(self, environ: Environ) -> Response:
        """The form posts to the address that was asked for, so a link from an alert outlives the login."""
        length = environ.get("CONTENT_LENGTH") or "0"
        if not re.fullmatch(r"[0-9]{1,9}", length) or int(length) > _LONGEST_FORM:
            raise RequestError(f"a login has at most {_LONGEST_FORM} bytes", 413)
        form = parse_qs(environ["wsgi.input"].read(int(length)).decode(errors="replace"))
        if not hmac.compare_digest(form.get("token", [""])[0].strip().encode(), self._token):
            return _login_page("That is not the token.")
        until = str(int(time.time()) + _LOGIN_SECONDS)
        cookie = (
            f"{self._cookie}={until}.{self._signed(until)}; Max-Age={_LOGIN_SECONDS}; HttpOnly; SameSite=Lax"
        )
        if environ.get("HTTP_X_FORWARDED_PROTO") == "https":
            cookie += "; Secure"
        back = "./?" + quote(environ.get("QUERY_STRING", ""), safe="%&=+", encoding="latin-1")
        return Response(b"", "text/plain", 303, {"Location": back, "Set-Cookie": cookie})


def _login_page(trouble: str) -> Response:
    page = asset_text("login.html").replace("<!-- trouble -->", trouble)
    return Response(page.encode(), "text/html; charset=utf-8", 401, _CHALLENGE)
