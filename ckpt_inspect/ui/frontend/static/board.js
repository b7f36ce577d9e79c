// The widget: renders the state that the kernel publishes, and sends it the user's actions.

import { detailPanel, valuesPanel } from "./details.js";
import { button, field, h, number, once, patch, sign } from "./dom.js";
import { claimKey, helpPanel, onKey } from "./keys.js";
import { needsPanel } from "./needs.js";
import { overviewPanel } from "./overview.js";
import { updateSaved } from "./saved.js";
import { Table } from "./table.js";

const PARTS = ["head", "table", "detail", "values", "notice"];

class View {
  constructor(model, root) {
    Object.assign(this, { model, root, showsHelp: false, renaming: false, queued: false });
    this.table = new Table(root, this.send, this.redraw);
  }

  get = (part) => this.model.get(part);
  send = (action, details) => this.model.send({ action, ...details });
  focus = (selector) => this.root.querySelector(selector)?.focus();

  toggleHelp = () => {
    this.showsHelp = !this.showsHelp;
    this.redraw();
  };

  redraw = () => {
    if (!this.queued) queueMicrotask(() => this.draw());
    this.queued = true;
  };

  draw() {
    this.queued = false;
    const [head, table, detail, values, notice] = PARTS.map(this.get);
    const focused = this.root.contains(document.activeElement) && document.activeElement;
    patch(this.root, [
      this.titleBar(head),
      head.restorable ? this.restoreBar(head.restorable) : "",
      head.unsaved ? this.warningBar(head.unsaved) : "",
      head.warnings?.length ? this.warningBar(head.warnings.join("\n")) : "",
      this.summary(head),
      this.toolbar(head),
      this.showsHelp ? helpPanel() : "",
      overviewPanel(head.overview ?? {}, this.send),
      needsPanel(head, this.send),
      h("div.ci-work", {}, this.table.describe(table), detailPanel(detail, this.send)),
      valuesPanel(values) || "",
      this.noticeBar(notice),
    ]);
    // Refocus if the focused control was removed or disabled, so that shortcuts still work.
    if (focused && (!focused.isConnected || focused.disabled)) {
      this.table.element.focus({ preventScroll: true });
    }
    if (focused && detail.rename && !this.renaming) {
      this.focus(".ci-pattern");
      document.activeElement.select();
    }
    this.renaming = Boolean(detail.rename);
    this.table.settle(table);
  }

  titleBar({ title, tabs }) {
    const sides = title.map((side, index) => [
      index > 0 && h("span.ci-arrow", { "aria-label": "to" }, "→"),
      h("b", { title: side.name }, side.name),
      h("span.ci-note", {}, side.note),
    ]);
    const buttons = tabs.map(({ label, on }, index) => {
      const onclick = () => this.send("tab", { index });
      return h(
        "button.ci-tab",
        { type: "button", role: "tab", "aria-selected": on, onclick },
        label,
      );
    });
    return h(
      "div.ci-title",
      {},
      h("div.ci-sides", {}, sides),
      h("div.ci-tabs", { role: "tablist" }, buttons),
    );
  }

  restoreBar(count) {
    const edits = `${number(count)} target${count === 1 ? "" : "s"}`;
    return h(
      "div.ci-notice.ci-restore",
      { "data-kind": "info" },
      h("div.ci-message", {}, `Your earlier edits to ${edits} of this pair were saved.`),
      button({ label: "Restore", primary: true }, once(() => this.send("restore"))),
      button({ label: "Discard" }, once(() => this.send("discard"))),
    );
  }

  warningBar(text) {
    const attributes = { "data-kind": "error", role: "alert" };
    return h("div.ci-notice", attributes, sign("warning"), h("div.ci-message", {}, text));
  }

  summary({ chips }) {
    const buttons = chips.map(({ name, label, count, on }) => {
      const attributes = {
        type: "button",
        "data-status": name,
        "data-empty": !count,
        "aria-pressed": on,
        onclick: () => this.send("filter", { name }),
      };
      return h("button.ci-chip", attributes, sign(name), `${label} `, h("b", {}, number(count)));
    });
    return h("div.ci-summary", { role: "group", "aria-label": "Filter" }, buttons);
  }

  toolbar({ search, tools, meter }) {
    const parts = meter?.parts.map(([status, size]) =>
      h("i", { "data-status": status, style: `flex-grow:${size}` }),
    );
    return h(
      "div.ci-toolbar",
      {},
      field("ci-search", "Search names", {
        key: search.key,
        value: search.text,
        placeholder: "Search names  (/)",
        oninput: (event) => this.send("search", { query: event.target.value }),
      }),
      h("div.ci-meter", {}, meter && [h("span", {}, meter.text), h("div.ci-stripes", {}, parts)]),
      h(
        "div.ci-actions",
        {},
        tools.map((tool) => button(tool, () => this.send(tool.action))),
        button({ label: "Keys", key: "?", pressed: this.showsHelp }, this.toggleHelp),
      ),
    );
  }

  noticeBar({ kind, lines = [], offers = [] }) {
    const buttons = offers.map(({ label, key }, index) =>
      button({ label, key, primary: !index }, once(() => this.send("offer", { label }))),
    );
    const close = { type: "button", "aria-label": "Dismiss", onclick: () => this.send("dismiss") };
    return h(
      "div.ci-notice",
      { "data-kind": kind, role: kind === "error" ? "alert" : "status" },
      lines.length > 0 && [
        sign({ done: "fine", error: "error", info: "note" }[kind]),
        h("div.ci-message", {}, lines.join("\n")),
        buttons,
        h("button.ci-add", close, "×"),
      ],
    );
  }
}

function download({ download: filename }, [content]) {
  const href = URL.createObjectURL(new Blob([content]));
  Object.assign(document.createElement("a"), { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export default {
  initialize({ model }) {
    model.on("msg:custom", download);
    model.on("change:saved", () => updateSaved(model));
  },

  render({ model, el }) {
    const root = el.appendChild(document.createElement("div"));
    const view = new View(model, root);
    root.className = "ci-board tex2jax_ignore mathjax_ignore";
    const claim = (event) => claimKey(event, root);
    window.addEventListener("keydown", claim, true);
    root.addEventListener("keydown", (event) => onKey(event, view));
    // The rows move after an edit, so a double click on its button could end on one of them.
    let pressed = null;
    const guard = (event) => {
      if (event.detail === 1) pressed = event.target.closest("button");
      else if (event.detail > 1 && pressed && !event.target.closest("button")) event.stopPropagation();
    };
    for (const type of ["click", "dblclick"]) root.addEventListener(type, guard, true);
    // Shift-click in a notebook would select cells.
    root.addEventListener("mousedown", (event) => event.shiftKey && event.stopPropagation());
    for (const part of PARTS) model.on(`change:${part}`, view.redraw);
    const resizing = new ResizeObserver(view.redraw);
    view.draw();
    updateSaved(model);
    resizing.observe(view.table.element);
    return () => {
      resizing.disconnect();
      window.removeEventListener("keydown", claim, true);
    };
  },
};
