// Above the open rows: each question once, and the learned tensors that nothing takes.

import { button, h, name, number, once, sign } from "./dom.js";

export function needsPanel({ questions = [], dropped = [], dropped_count: count }, send) {
  if (!questions.length && !dropped.length) return "";
  return h(
    "section.ci-needs",
    { "aria-label": "Questions" },
    questions.map((question) => questionRow(question, send)),
    dropped.length > 0 && droppedRows(dropped, count, send),
  );
}

function questionRow({ topic, text, answers, count, targets }, send) {
  const buttons = answers.map((answer, index) =>
    button(
      { label: answer, key: "", title: index ? null : "The present guess" },
      once(() => send("answer", { topic, answer })),
    ),
  );
  const show = { type: "button", title: targets, onclick: () => send("show_question", { topic }) };
  const other = button({ label: "None of these…", title: "Edit the rows" }, show.onclick);
  return h(
    "div.ci-need.ci-question",
    { "data-status": "review" },
    sign("review"),
    h(
      "div.ci-lines",
      {},
      h("p", {}, text, " ", h("b", {}, "Which is right?")),
      h("button.ci-link.ci-note", show, `${count}: ${targets}`),
      h("div.ci-answers", { role: "group", "aria-label": "Answers" }, buttons, other),
    ),
  );
}

function droppedRows(dropped, count, send) {
  const drop = (label, id) =>
    button(
      { label },
      once(() => send("drop", { id })),
    );
  const lines = dropped.map(({ id, label, note }) =>
    h("li.ci-line", {}, name(label), h("span.ci-note", { title: note }, note), drop("Drop", id)),
  );
  const what = count === 1 ? "A learned tensor" : `${number(count)} learned tensors`;
  return h(
    "div.ci-need.ci-dropped",
    { "data-status": "unmapped" },
    sign("warning"),
    h(
      "div.ci-lines",
      {},
      h(
        "p.ci-line",
        {},
        `${what} of the source would be dropped. Give each a target, or accept the loss.`,
        dropped.length > 1 && drop("Drop all", null),
      ),
      h("ul", {}, lines),
    ),
  );
}
