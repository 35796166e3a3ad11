// One text at a time.

import { answer, call, change, editClass, shared, tab, undo } from "./api.js";
import { $, button, context, counted, empty, fill, h, inWords, isUnseen, justChanged, number, texts } from "./dom.js";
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

// A row's ticks start as the suggestion. From then on only the person changes them.
const ticks = new Map(JSON.parse(sessionStorage.ticks ?? "[]").map(([id, names]) => [id, new Set(names)]));
addEventListener("pagehide", () => {
  sessionStorage.ticks = JSON.stringify([...ticks].map(([id, names]) => [id, [...names]]));
});

export function labelView() {
  const card = h("section.card.row", {}, empty("Getting the first text ready…"));
  const choices = h("div");
  const tools = h("div.tools");
  const saved = h("span.saved", { role: "status" });
  const tally = h("span");
  const firstClasses = empty("Make a class for this text, or see which ",
    h("a", { href: "#classes" }, "topics"), " there are. Suggestions start with the second class.");
  let row = null;
  let chooser = null;
  let names = "";
  let isBusy = false;
  let askedAt = 0;

  const alone = (work) => async (...given) => {
    if (isBusy) return;
    isBusy = true;
    try {
      await work(...given);
    } finally {
      isBusy = false;
    }
  };

  // A press that comes before the next text could be read must not answer it.
  const onceSeen = (work) => alone(async (...given) => {
    if (!row || isUnseen()) return;
    await work(...given);
    justChanged();
  });

  async function next(earlier = null) {
    askedAt = Date.now();
    const reply = await call("next", { tab, back: earlier?.id }).catch(() => ({ waiting: true }));
    // After a restart, only this tab knows why the earlier row was asked.
    row = earlier && reply.row?.id === earlier.id ? earlier : reply.row;
    draw(reply);
  }

  const choose = onceSeen(async (labels) => {
    if (!(await answer([row], labels))) return;
    saved.textContent = `Saved as ${inWords(labels)}`;
    await next();
  });

  const skip = onceSeen(async () => {
    const reply = await change("next", { tab, skip: row.id });
    if (!reply) return;
    shared.history.push({ rows: [row] });
    saved.textContent = "Skipped";
    row = reply.row;
    draw(reply);
  });

  const back = alone(async () => {
    const last = await undo();
    if (!last) return;
    saved.textContent = `Took back ${counted(last.rows.length, last.labels ? "answer" : "skip")}`;
    const [earlier] = last.rows;
    if (last.rows.length > 1 || earlier.labels) return;
    if (last.labels) ticks.set(earlier.id, new Set(last.labels));
    await next(earlier);
  });

  const unskip = alone(async () => (await change("unskip", {})) && next());

  function draw({ waiting, skipped }) {
    if (row && !ticks.has(row.id)) ticks.set(row.id, new Set(row.suggested));
    chooser = row && picker(row, shared.state.multilabel ? ticks.get(row.id) : new Set(), choose);
    const key = (text) => h("kbd", {}, text);
    const done = `No text is left for you${skipped ? `, apart from ${number(skipped)} skipped` : ""}. `;
    fill(card, row
      ? [h("p.reason", {}, REASONS[row.reason]), h("div.texts", {}, texts(row)), context(row)]
      : waiting ? empty("Getting the next text ready…")
      : empty(done, h("a", { href: "#progress" }, "Train a model"), "."));
    fill(choices, chooser?.element, row && firstClasses);
    fill(tools,
      button([key("←"), "Undo"], back, "quiet"),
      row && button([key("→"), "Skip"], skip, "quiet"),
      !row && skipped && button("Ask the skipped ones again", unskip, "quiet"),
      row && button([key("="), "More like this"], () => likeThis(row), "quiet"),
      button([key("+"), "New class"], () => editClass(), "quiet"));
    $("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  function onState() {
    const { classes, labelled, estimate } = shared.state;
    fill(tally, `${number(labelled)} labelled`, estimate && ` · ${figure(estimate)}`);
    const now = JSON.stringify(classes.map(({ name, description }) => [name, description]));
    firstClasses.hidden = classes.length > 1;
    if (now !== names) chooser?.draw();
    names = now;
    if (!row) alone(next)();
    else if (Date.now() - askedAt > RENEW_MS && !isBusy) {
      askedAt = Date.now();
      call("next", { tab, back: row.id }).catch(() => {});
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
