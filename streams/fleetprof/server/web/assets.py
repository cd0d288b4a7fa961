"""The page's files, and the chart library from the plotly package."""

import gzip
import hashlib
import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from fleetprof.server.web.exchange import Environ, RequestError, Response

_FOLDER = Path(__file__).with_name("static")
_CHARTS = "/static/plotly.min.js"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


@cache
def _files() -> dict[str, Path]:
    """By address. A request's path is only ever a key here, and never reaches the file system."""
    charts = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js")))
    own = {f"/static/{file.name}": file for file in _FOLDER.iterdir() if file.suffix in _TYPES}
    return own | {"/": _FOLDER / "index.html", _CHARTS: charts}


@cache
def _loaded(file: Path) -> tuple[bytes, bytes, str]:
    content = file.read_bytes()
    if file == _files()["/"]:
        # The library adds styles for maps, which the content policy refuses, unless it finds these ids.
        ids = re.findall(rb'getElementById\("([0-9a-f]{64})"\)', _files()[_CHARTS].read_bytes())
        content = content.replace(
            b"</body>", b"".join(b'<i id="%s"></i>' % each for each in ids) + b"</body>"
        )
    return content, gzip.compress(content, 1), f'W/"{hashlib.sha256(content).hexdigest()[:16]}"'


def asset_text(name: str) -> str:
    return (_FOLDER / name).read_text()


def asset(environ: Environ) -> Response:
    if not (file := _files().get(environ["PATH_INFO"])):
        raise RequestError("there is no such page", 404)
    content, packed, tag = _loaded(file)
    content_type = f"{_TYPES[file.suffix]}; charset=utf-8"
    headers = {"ETag": tag, "Cache-Control": "private, no-cache", "Vary": "Accept-Encoding"}
    if environ.get("HTTP_IF_NONE_MATCH") == tag:
        return Response(b"", content_type, 304, headers)
    if "gzip" in environ.get("HTTP_ACCEPT_ENCODING", ""):
        return Response(packed, content_type, headers=headers | {"Content-Encoding": "gzip"})
    return Response(content, content_type, headers=headers)
