// The virtual table. Only rows in view exist; the kernel sends a window around them.

import { badge, h, name, number, patch } from "./dom.js";

const SPARE_ROWS = 6;
const ASK_WITHIN_ROWS = 20;
const PATIENCE_MS = 500;
const FLAG_TITLES = {
  differs: "Not like most of its siblings",
  changed: "Changed by the last edit",
  "not applied": "The editor holds an edit of this row",
  diverges: "The models first differ here",
};

export class Table {
  constructor(root, send, redraw) {
    Object.assign(this, { root, send, redraw, rowHeight: 40, asked: null, revealed: null });
    this.prefix = `ci-${Math.random().toString(36).slice(2)}`;
  }

  get element() {
    return this.root.querySelector(".ci-table");
  }

  get top() {
    return Math.floor((this.element?.scrollTop ?? 0) / this.rowHeight);
  }

  get pageRows() {
    return Math.floor((this.element?.clientHeight || 600) / this.rowHeight);
  }

  describe(table) {
    this.table = table;
    // The table grows with its rows but does not shrink under an edit, which would move the buttons.
    this.most = Math.max(table.total, this.view === table.view ? this.most : 0);
    this.view = table.view;
    const headings = table.columns.map((title) => h("div", { role: "columnheader" }, title));
    const grid = {
      role: "treegrid",
      tabindex: 0,
      "aria-label": table.label,
      "aria-rowcount": table.total,
      "aria-multiselectable": true,
      "aria-activedescendant": table.cursor === null ? null : `${this.prefix}-${table.cursor}`,
      onscroll: () => this.scrolled(),
    };
    return h(
      "div.ci-grid",
      { "data-layout": table.layout, style: `--ci-most:${Math.max(this.most, 2)}` },
      h(
        "div.ci-table",
        grid,
        h("div.ci-columns", { role: "row" }, headings),
        h(
          "div.ci-body",
          { role: "rowgroup", style: `--ci-count:${table.total}` },
          this.rows(table),
        ),
        table.empty && h("p.ci-empty", {}, table.empty),
      ),
    );
  }

  // Each row has a fixed slot, so scrolling rewrites only the rows that come into view.
  rows(table) {
    const slots = Array(Math.min(table.total, this.pageRows + 2 * SPARE_ROWS));
    const first = Math.max(0, Math.min(this.top - SPARE_ROWS, table.total - slots.length));
    for (let index = first; index < first + slots.length; index++) {
      slots[index % slots.length] = this.row(table, index);
    }
    return slots;
  }

  scrolled() {
    this.fetch(this.table);
    patch(this.element.querySelector(".ci-body"), this.rows(this.table));
  }

  row(table, index) {
    const row = table.rows[index - table.start];
    const style = `--ci-index:${index};--ci-depth:${Math.min(row?.depth ?? 0, 8)}`;
    if (!row) return h("div.ci-row.ci-waiting", { style });
    const attributes = {
      id: `${this.prefix}-${index}`,
      role: "row",
      style,
      class: [index === table.cursor && "ci-cursor", row.module && "ci-module"]
        .filter(Boolean)
        .join(" "),
      "data-row": index,
      "aria-rowindex": index + 1,
      "aria-level": row.depth + 1,
      "aria-selected": row.selected,
      "aria-expanded": row.open,
      onclick: (event) => {
        const [extend, toggle] = [event.shiftKey, event.ctrlKey || event.metaKey];
        if (event.target.closest(".ci-fold")) this.send("fold", { id: row.id });
        else this.send("select", { id: row.id, extend, toggle });
      },
      ondblclick: (event) => event.target.closest(".ci-fold") || this.send("fold", { id: row.id }),
    };
    const status = h("div.ci-cell.ci-status", { role: "gridcell" }, badge(row.badge));
    return h("div.ci-row", attributes, status, mainCell(row), row.cells.map(cell));
  }

  // After each drawing: scroll to the cursor if told to.
  settle(table) {
    const element = this.element;
    if (!element?.clientHeight) return;
    // The style sheet sets the height of a row, by the tab and the width of the pane.
    const rowHeight = parseFloat(getComputedStyle(element).getPropertyValue("--ci-row"));
    if (rowHeight && rowHeight !== this.rowHeight) {
      this.rowHeight = rowHeight;
      return this.redraw();
    }
    if (this.revealed !== table.reveal) {
      this.revealed = table.reveal;
      const room = element.clientHeight - element.firstChild.offsetHeight - this.rowHeight;
      const wanted = (table.cursor ?? 0) * this.rowHeight;
      const was = element.scrollTop;
      element.scrollTop = Math.min(wanted, Math.max(was, wanted - room));
      if (element.scrollTop !== was) return this.redraw();
    }
    this.fetch(table);
  }

  // Prefetch the rows around the visible ones.
  fetch(table) {
    const first = Math.max(0, this.top - ASK_WITHIN_ROWS);
    const last = Math.min(table.total, this.top + this.pageRows + ASK_WITHIN_ROWS);
    const covered = first >= table.start && last <= table.start + table.rows.length;
    // One request at a time, so that a fast scroll leaves no queue in the kernel.
    if (!covered && (this.asked !== table || performance.now() > this.askedAt + PATIENCE_MS)) {
      [this.asked, this.askedAt] = [table, performance.now()];
      this.send("scroll", { top: this.top });
    }
  }
}

function mainCell(row) {
  const arrow = row.open === null ? "" : row.open ? "▾" : "▸";
  const title = arrow ? (row.open ? "Fold" : "Unfold") : null;
  return h(
    "div.ci-cell.ci-main",
    { role: "gridcell" },
    h(arrow ? "span.ci-fold" : "span.ci-no-fold", { title, "aria-hidden": true }, arrow),
    h(
      "div.ci-lines",
      {},
      h(
        "div.ci-line",
        {},
        row.prose ? h("span.ci-text", { title: row.title }, row.label) : name(row.label, row.title),
        row.flags.map((flag) =>
          h("span.ci-flag", { "data-flag": flag, title: FLAG_TITLES[flag] }, flag),
        ),
      ),
      h(
        "div.ci-note",
        { title: row.note },
        row.count > 1 && h("span.ci-times", {}, `${number(row.count)} tensors`),
        row.note,
      ),
    ),
  );
}

function cell({ name: tensor, text, note }) {
  return h(
    "div.ci-cell",
    { role: "gridcell" },
    h(
      "div.ci-lines",
      {},
      tensor ? h("div.ci-line", {}, name(tensor)) : h("div.ci-text", { title: text }, text),
      note && h("div.ci-note", { title: note }, note),
    ),
  );
}
