"""A report inside a notebook's output. This loads in the user's process, so it needs only the standard library."""

import html

_STYLE = "width:100%;height:820px;border:1px solid #8884;border-radius:8px;box-sizing:border-box"


def inline_frame(page: str) -> str:
    """The whole page is embedded, so a saved notebook shows it anywhere. The frame keeps it out of the notebook's."""
    source = html.escape(page, quote=False).replace('"', "&quot;")
    return f'<iframe title="looptrace report" sandbox="allow-scripts" style="{_STYLE}" srcdoc="{source}"></iframe>'
