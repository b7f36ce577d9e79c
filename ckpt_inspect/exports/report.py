"""The mapping as one HTML page that needs no script, font or network."""

from __future__ import annotations

from ..entries import Contents
from ..render.mapping_view import mapping_html

_PAGE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Weight mapping</title>
<style>
:root {{ color-scheme: light dark; font-family: system-ui, sans-serif }}
body {{ margin: 2em auto; padding: 0 1em; max-width: 90em }}
h1 {{ font-size: 1.4em }}
summary {{ font-size: 1.15em; font-weight: 600; margin-top: 1.2em }}
table {{ width: 100%; min-width: 50em }}
body .ci-view .ci-scroll {{ max-height: none }}
</style>
</head>
<body>
<h1>Weight mapping</h1>
{view}
</body>
</html>
"""


def report_html(mapping: Contents) -> str:
    return _PAGE.format(view=mapping_html(mapping, limit=None))
