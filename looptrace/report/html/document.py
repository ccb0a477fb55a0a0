"""One HTML file that needs no network: a page's modules, styles and data, and plotly, all inside it."""

import base64
import html
import importlib.util
import json
import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from looptrace.errors import LooptraceError

_ASSETS = Path(__file__).with_name("assets")
_STYLES = ("theme.css", "page.css", "sections/sections.css")
_IMPORT = re.compile(r'from "(\.[^"]+)"')
_NO_NETWORK = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval' data:; style-src 'unsafe-inline'; img-src data: blob:"
)


def document(title: str, module: str, data: object, styles: Sequence[str] = ()) -> bytes:
    """A page that runs `module`, a file in assets/. The module gets `data` from data.js, and plots with plot.js."""
    css = "\n".join((_ASSETS / name).read_text("utf-8") for name in (*_STYLES, *styles))
    icon = _data_url("image/svg+xml", (_ASSETS / "icon.svg").read_text("utf-8"))
    modules = _modules(module)
    head = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="{_NO_NETWORK}">
<title>{html.escape(title)}</title>
<link rel="icon" href="{icon}">
<style>{css}</style>
<script type="importmap">{script_json({"imports": modules})}</script>
<script type="module">import {script_json(module)};</script>
</head>
<body>
<noscript>This report is drawn by JavaScript. The same diagnosis is in summary.json.</noscript>
<script type="application/json" id="data">{script_json(data)}</script>
<script type="text/plain" id="plotly">"""  # plain text until plot.js runs it, after the first paint
    plotly = plotly_source() if "plot.js" in modules else b""
    return head.encode(errors="replace") + plotly + b"</script>\n</body>\n</html>\n"


def script_json(value: object) -> str:
    """JSON that cannot end the script element that holds it, whatever text is in it."""
    return json.dumps(value, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")


def plotly_source() -> bytes:
    """The JavaScript that plotly's Python package carries. Importing that package would take longer than our work."""
    package = importlib.util.find_spec("plotly")
    if package is None or package.origin is None:
        raise LooptraceError("the report's charts need plotly, which is not installed: pip install plotly")
    return Path(package.origin).with_name("package_data").joinpath("plotly.min.js").read_bytes()


def _modules(entry: str) -> dict[str, str]:
    """An import map of all that `entry` needs. A data URL has no folder, so imports are respelled from assets/."""
    urls: dict[str, str] = {}
    pending = [entry]
    while pending:
        if (name := pending.pop()) in urls:
            continue
        parts = _IMPORT.split((_ASSETS / name).read_text("utf-8"))
        imported = [posixpath.normpath(posixpath.join(posixpath.dirname(name), path)) for path in parts[1::2]]
        parts[1::2] = [f'from "{path}"' for path in imported]
        urls[name] = _data_url("text/javascript", "".join(parts) + f"//# sourceURL={name}\n")
        pending += imported
    return urls


def _data_url(media_type: str, text: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(text.encode()).decode()}"
