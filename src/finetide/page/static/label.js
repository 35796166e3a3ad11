// One text at a time.

import { answer, call, editClass, shared, tab, undo } from "./api.js";
import { $, button, context, counted, empty, fill, h, inWords, number, texts } from "./dom.js";
import { likeThis } from "./find.js";
import { picker } from "./picker.js";
import { figure } from "./progress.js";

const REASONS = {
  "chosen at random": "Chosen at random. It measures the model, so nothing is suggested.",
  "model is undecided": "The model would learn much from this one.",
  "unlike anything known": "Unlike anything labelled so far.",
  "may be of a rare class": "It may be of a class that has few rows.",
};
const RENEW_MS = 60_000;

export function labelView() {
  const card = h("section.card.row", {}, empty("Getting the first text ready…"));
  const choices = h("div");
  const tools = h("div.tools");
  const saved = h("span.saved", { role: "status" });
  const tally = h("span");
  const returned = [];  // the rows that undo has gone back over
  let row = null;
  let chooser = null;
  let names = "";
  let isBusy = false;
  let askedAt = 0;

  // A key that is pressed before the next text shows must not label it unseen.
  const alone = (work) => async (...given) => {
    if (isBusy) return;
    isBusy = true;
    try {
      await work(...given);
    } finally {
      isBusy = false;
    }
  };

  async function next(skip = null) {
    askedAt = Date.now();
    const reply = await call("next", { tab, skip }).catch(() => ({ waiting: true }));
    row = returned.pop() ?? reply.row;
    draw(reply);
  }

  const choose = alone(async (labels) => {
    if (!(await answer([row], labels))) return;
    saved.textContent = `Saved as ${inWords(labels)}`;
    await next();
  });

  const skip = alone(async () => {
    if (!row) return;
    shared.history.push({ rows: [row] });
    saved.textContent = "Skipped";
    await next(row.id);
  });

  const back = alone(async () => {
    const last = await undo();
    if (!last) return;
    saved.textContent = `Took back ${counted(last.rows.length, last.labels ? "answer" : "skip")}`;
    if (last.rows.length > 1 || last.rows[0].labels) return;
    if (row) returned.push(row);
    [row] = last.rows;
    draw({});
  });

  function draw({ waiting, skipped }) {
    names = JSON.stringify(shared.state.classes.map(({ name, description }) => [name, description]));
    chooser = row && picker(row, choose);
    const key = (text) => h("kbd", {}, text);
    const done = `No text is left for you${skipped ? `, apart from ${number(skipped)} skipped` : ""}. `;
    fill(card, row
      ? [h("p.reason", {}, REASONS[row.reason]), h("div.texts", {}, texts(row)), context(row)]
      : waiting ? empty("Getting the next text ready…")
      : empty(done, h("a", { href: "#progress" }, "Train a model"), "."));
    fill(choices, chooser?.element, row && shared.state.classes.length < 2 &&
      empty("Make a class for this text, or see which ", h("a", { href: "#classes" }, "topics"),
        " there are. Suggestions start with the second class."));
    fill(tools,
      button([key("←"), "Undo"], back, "quiet"),
      row && button([key("→"), "Skip"], skip, "quiet"),
      row && button([key("="), "More like this"], () => likeThis(row), "quiet"),
      button([key("+"), "New class"], () => editClass(), "quiet"));
    $("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  function onState() {
    const { classes, labelled, estimate } = shared.state;
    fill(tally, `${number(labelled)} labelled`, estimate && ` · ${figure(estimate)}`);
    const now = JSON.stringify(classes.map(({ name, description }) => [name, description]));
    if (!row) alone(next)();
    else if (now !== names && !isBusy) draw({});
    else if (Date.now() - askedAt > RENEW_MS) {
      askedAt = Date.now();
      call("next", { tab }).catch(() => {});
    }
  }

  function onKey(event) {
    const command = { ArrowLeft: back, ArrowRight: skip, "+": editClass,
      "=": () => row && likeThis(row) }[event.key];
    if (event.repeat && !event.key.match(/Up|Down/) && !chooser?.isTyping()) return true;
    if (!command || chooser?.isTyping()) return chooser?.onKey(event);
    command();
    return true;
  }

  const element = h("div.label", {}, card, choices, tools, h("p.status", {}, saved, tally));
  return { element, onKey, onState };
}
