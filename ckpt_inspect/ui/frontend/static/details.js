// What is shown about the selection: its reasons, the editor, a rename's preview, its values.

import { badge, button, field, h, name, number, once } from "./dom.js";

export function detailPanel(detail, send) {
  if (detail.rename) return renamePanel(detail.rename, send);
  if (detail.spread) return spreadPanel(detail, send);
  if (!Object.keys(detail).length) return "";
  const actions = (detail.actions ?? []).map((tool) => button(tool, once(() => send(tool.action))));
  const heading = h(
    "div.ci-heading",
    {},
    badge(detail.badge),
    h("h3", { class: detail.prose && "ci-prose" }, detail.title),
    h("span.ci-note", {}, detail.note),
    h("span.ci-scope", {}, detail.scope),
    h("span.ci-actions", {}, actions),
  );
  return h(
    "section.ci-detail",
    { "aria-label": "Detail" },
    detail.title && heading,
    h(
      "div.ci-why",
      {},
      (detail.lines ?? []).map((line) => h("p", {}, line)),
    ),
    detail.facts && h("div.ci-halves", {}, Object.entries(detail.facts).map(facts)),
    detail.editor &&
      h("div.ci-halves", {}, sourcePicker(detail.editor, send), opsEditor(detail.editor, send)),
    detail.editor?.preview && previewList(detail.editor.preview),
  );
}

function facts([title, pairs]) {
  const rows = pairs.map(([key, value]) => [h("dt", {}, key), h("dd", {}, value)]);
  return pairs.length > 0 && h("div", {}, title && h("h4", {}, title), h("dl.ci-facts", {}, rows));
}

function sourcePicker(editor, send) {
  const nothing = editor.searching
    ? "No source matches."
    : editor.waiting
      ? "Ranking candidates…"
      : "No candidate fits. Search the source, or keep the target.";
  const options = editor.options.map((option, index) => optionRow(option, index, editor, send));
  return h(
    "div.ci-picker",
    {},
    h(
      "div.ci-subheading",
      {},
      h("h4", {}, editor.searching ? "Sources" : "Candidates"),
      field("ci-find", "Search all sources", {
        key: editor.key,
        value: editor.query,
        placeholder: "Search all sources  (s)",
        oninput: (event) => send("find_source", { query: event.target.value }),
      }),
    ),
    h("ul.ci-options", {}, options.length ? options : h("li.ci-nothing", {}, nothing)),
  );
}

function optionRow(option, index, editor, send) {
  const about = [option.why, option.ops, option.form].filter(Boolean);
  const add = {
    type: "button",
    title: "Join: press it beside each source, in order",
    "aria-label": `Add ${option.name} to the sources`,
    onclick: once(() => send("add_source", { index })),
  };
  return h(
    "li.ci-option",
    { "aria-current": option.current },
    h(
      "button.ci-pick",
      { type: "button", title: about.join("\n"), onclick: once(() => send("pick", { index })) },
      h("kbd", { "aria-hidden": true }, index < 9 ? index + 1 : "·"),
      h(
        "span.ci-lines",
        {},
        h(
          "span.ci-line",
          {},
          name(option.name),
          option.current && h("span.ci-flag", { "data-flag": "changed" }, "current"),
          option.taken && h("span.ci-flag", { title: "Another target takes it" }, "in use"),
        ),
        h("span.ci-note", {}, about.join(" · ")),
      ),
      option.score !== null && h("span.ci-score", { title: "Score" }, option.score.toFixed(2)),
    ),
    h("button.ci-add", add, "+"),
  );
}

function opsEditor(editor, send) {
  const sources = editor.sources.map((source, index) => {
    const remove = {
      type: "button",
      "aria-label": `Remove ${source.name}`,
      onclick: once(() => send("drop_source", { index })),
    };
    const form = h("span.ci-note", {}, source.form);
    return h("li.ci-line", {}, name(source.name), form, h("button.ci-add", remove, "×"));
  });
  const menus = Object.entries(editor.menus).map(([menu, labels]) => {
    const onchange = ({ target }) => {
      send("choose", { menu, label: labels[target.selectedIndex - 1] });
      target.selectedIndex = 0;
    };
    const options = [menu, ...labels].map((label, index) => h("option", { hidden: !index }, label));
    const style = `--ci-letters:${menu.length}`;
    return h("select.ci-menu", { "aria-label": menu, style, onchange }, options);
  });
  const verdict = editor.problem ? `✕ ${editor.problem}` : `✓ ${editor.result} fits the target`;
  return h(
    "div.ci-ops",
    {},
    h("div.ci-subheading", {}, h("h4", {}, "Made from"), h("ul.ci-sources", {}, sources)),
    h(
      "ul.ci-formulas",
      { "aria-label": "Derived tensors" },
      editor.formulas.map((formula) => h("li", {}, formula)),
    ),
    h("textarea.ci-code", {
      "aria-label": "Ops",
      "aria-invalid": Boolean(editor.problem),
      key: editor.text_key,
      value: editor.lines.join("\n"),
      rows: 2,
      spellcheck: "false",
      placeholder: "No ops. Choose below, or type one to a line  (o)",
      oninput: (event) => send("type_ops", { text: event.target.value }),
    }),
    h("div.ci-menus", {}, menus),
    h(
      "div.ci-outcome",
      {},
      h("output.ci-verdict", { "data-fits": String(!editor.problem) }, verdict),
      button({ label: "Reset", enabled: editor.changed }, () => send("reset")),
      button({ label: "Apply", primary: true, enabled: editor.changed && !editor.problem }, once(() => send("apply"))),
    ),
  );
}

function renamePanel(form, send) {
  const patterns = (event) => {
    const [source, target] = event.target.closest("section").querySelectorAll("input");
    return { source: source.value, target: target.value };
  };
  const input = (side, label, placeholder) =>
    h(
      "label",
      {},
      h("h4", {}, label),
      field("ci-pattern", label, {
        key: `rename-${side}`,
        value: form[side],
        placeholder,
        oninput: (event) => send("type_rename", patterns(event)),
      }),
    );
  const count = `${number(form.count)} target${form.count === 1 ? "" : "s"}`;
  return h(
    "section.ci-detail.ci-rename",
    { "aria-label": "Rename by pattern" },
    h(
      "div.ci-heading",
      {},
      h("h3.ci-prose", {}, "Rename by pattern"),
      h("span.ci-note", {}, "{i} is a number, {i+1} the next one, and * any text."),
      h(
        "span.ci-actions",
        {},
        button({ label: "Close" }, () => send("close_preview")),
        button({ label: `Rename ${count}`, primary: true, enabled: form.count > 0 }, once((event) => send("rename", patterns(event)))),
        overwriteButton(form, (event) => send("rename", { ...patterns(event), overwrite: true })),
      ),
    ),
    h(
      "div.ci-halves",
      {},
      input("source", "Source pattern", "layers.{i}.attn.*"),
      input("target", "Target pattern", "h.{i}.self_attn.*"),
    ),
    previewList(form),
  );
}

function spreadPanel({ spread, actions: [apply] }, send) {
  return h(
    "section.ci-detail.ci-rename",
    { "aria-label": "Apply to siblings" },
    h(
      "div.ci-heading",
      {},
      h("h3.ci-prose", {}, "Apply to siblings"),
      h("span.ci-note", {}, spread.count ? "Nothing is changed yet." : "No open sibling would change."),
      h(
        "span.ci-actions",
        {},
        button({ label: "Close" }, () => send("close_preview")),
        button(apply, once(() => send(apply.action))),
        overwriteButton(spread, () => send(apply.action, { overwrite: true })),
      ),
    ),
    previewList(spread),
  );
}

function overwriteButton({ spared }, act) {
  return spared > 0 && button({ label: `Overwrite ${number(spared)} decided too` }, once(act));
}

// What each target would get, and what would be skipped.
function previewList({ pairs, more, problem, left_out: leftOut }) {
  const rows = pairs.map(([target, made, was, flag]) =>
    h(
      "li",
      { class: flag && "ci-spared" },
      name(target),
      h("span.ci-text", { title: made }, `← ${made}`),
      h("span.ci-note", { title: was }, `${flag ? "stays" : "was"} ${was}`),
    ),
  );
  return h(
    "div.ci-reach",
    {},
    h("output.ci-verdict", { "data-fits": "false" }, problem.length > 0 && `✕ ${problem.join("\n")}`),
    h("ul.ci-preview", { "aria-label": "Preview" }, rows, more > 0 && h("li.ci-note", {}, `and ${number(more)} more`)),
    leftOut.map((line) => h("p.ci-skipped", {}, line)),
  );
}

export function valuesPanel({ text, figures, image, alt }) {
  const pairs = figures?.map(([key, value]) => h("div", {}, h("dt", {}, key), h("dd", {}, value)));
  return (
    (text || image) &&
    h(
      "section.ci-values",
      { "aria-label": "Values" },
      text && h("p", {}, text),
      pairs && h("dl.ci-figures", {}, pairs),
      image && h("img", { src: image, alt }),
    )
  );
}
