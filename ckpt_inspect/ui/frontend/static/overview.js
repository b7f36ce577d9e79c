// Source and target side by side. The kernel draws them, with the code that draws the report.

import { button, h } from "./dom.js";

export function overviewPanel({ html, picked, by_error: byError, note }, send) {
  if (!html) return "";
  const onclick = ({ target }) => {
    const key = target.closest("[data-pick]")?.dataset.pick;
    if (key) send("pick_blocks", { key });
  };
  return h(
    "section.ci-overview",
    { "aria-label": "Overview" },
    h("div.ci-drawing", { html, onclick, "data-picked": picked }),
    h("style", {}, picked && highlight(picked)),
    h(
      "div.ci-heading",
      {},
      h("span.ci-note", {}, note || "Click a block or a line to select its rows."),
      byError !== null &&
        h(
          "span.ci-actions",
          {},
          button({ label: "Colour by error", pressed: byError }, () => send("toggle_colours")),
        ),
    ),
  );
}

// A rule, not a new drawing, so that the clicked block keeps the focus.
function highlight(picked) {
  const within = `.ci-drawing[data-picked="${picked}"]`;
  const keys = picked.split(" ").map((key) => `[data-pick~="${key}"]`);
  return `${within} button:is(${keys}) { outline: 2px solid var(--ci-accent); outline-offset: -2px }
    ${within} path:not(${keys.join("")}) { opacity: 0.25 }`;
}
