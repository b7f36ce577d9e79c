"""What the HTML views share. They use no script, and take their colours from the page."""

from __future__ import annotations

import html
from collections.abc import Iterable, Sequence

from .units import shortened

TEXT_LIMIT = 400
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#999999", "#cc79a7", "#56b4e9")
_STYLE = """
.ci-view{font:13px/1.5 var(--jp-ui-font-family,system-ui,sans-serif);max-width:100%;min-width:0}
.ci-view .ci-name{font-family:var(--jp-code-font-family,ui-monospace,monospace);font-size:12px;
overflow-wrap:anywhere}
.ci-view .ci-dim{opacity:.72}
.ci-view .ci-warning{margin:0 0 6px;padding:3px 8px;border-left:3px solid #e69f00;
background:#e69f0022;max-width:760px}
.ci-view .ci-bar{display:flex;gap:1px;height:8px;margin:6px 0 4px;max-width:760px}
.ci-view .ci-key{display:inline-block;margin-right:14px}
.ci-view .ci-key i{display:inline-block;width:9px;height:9px;margin-right:5px}
.ci-view .ci-scroll{max-height:440px;overflow:auto;margin:4px 0}
.ci-view .ci-tree{max-width:760px}
.ci-view .ci-tree .ci-dim{float:right;margin-left:16px}
.ci-view .ci-tree summary,.ci-view .ci-leaf{overflow:hidden}
.ci-view .ci-tree summary:hover,.ci-view .ci-leaf:hover{background:#8882}
.ci-view .ci-leaf{padding-left:14px}
.ci-view .ci-branch{margin-left:5px;padding-left:10px;border-left:1px solid #8885}
.ci-view summary{cursor:pointer;display:list-item}
.ci-view table.ci-rows{border-collapse:collapse;margin:0;table-layout:auto;font-size:12px}
.ci-view table.ci-rows tr{background:none}
.ci-view table.ci-rows td,.ci-view table.ci-rows th{text-align:left;vertical-align:top;
max-width:none;padding:3px 14px 3px 0;border-bottom:1px solid #8884}
.ci-view .ci-whole{white-space:nowrap}
.ci-view .ci-plot{max-width:100%}
:is([data-jp-theme-light=false],.vscode-dark) .ci-view .ci-plot{filter:invert(1) hue-rotate(180deg);
mix-blend-mode:screen}
""".replace("\n", "")


def text(value: object, style: str = "") -> str:
    """Anything as inert text. Jupyter would typeset what lies between dollar signs."""
    escaped = html.escape(shortened(str(value), TEXT_LIMIT)).replace("$", "<span>$</span>")
    return f'<span class="{style}">{escaped}</span>' if style else escaped


def view(*blocks: str) -> str:
    classes = "ci-view tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><style>{_STYLE}</style>{"".join(blocks)}</div>'


def plot(png: str, alt: str) -> str:
    """From base64. A dark theme turns its lightness round, and keeps its hues."""
    return f'<img class="ci-plot" alt="{html.escape(alt)}" src="data:image/png;base64,{png}">'


def section(title: str, body: str, *, opened: bool = False) -> str:
    return f"<details{' open' * opened}><summary>{title}</summary>{body}</details>"


def bar(shares: Iterable[tuple[str, float, str]]) -> str:
    """A stacked bar and its legend, from a caption, a weight and a colour for each share."""
    stripes, keys = "", ""
    for caption, weight, colour in shares:
        stripes += f'<span style="flex:{weight:g} 0 2px;background:{colour}"></span>'
        keys += f'<span class="ci-key"><i style="background:{colour}"></i>{text(caption)}</span>'
    return f'<div class="ci-bar" aria-hidden="true">{stripes}</div><div>{keys}</div>'


def table(headings: Sequence[str], rows: Iterable[Sequence[str]], left_out: int = 0) -> str:
    """From cells that are HTML already."""
    head = "".join(f'<th scope="col">{heading}</th>' for heading in headings)
    body = "\n".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
    grid = f'<table class="ci-rows"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    return f'<div class="ci-scroll">{grid}{more(left_out)}</div>'


def more(count: int) -> str:
    return f'<div class="ci-leaf"><em>and {count:,} more</em></div>' if count > 0 else ""
