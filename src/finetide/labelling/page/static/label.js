// One text at a time.

import { answer, call, change, editClass, shared, tab, undo } from "./api.js";
import {
  $,
  button,
  columns,
  context,
  counted,
  empty,
  fill,
  h,
  inWords,
  isUnseen,
  justChanged,
  kbd,
  number,
  texts,
} from "./dom.js";
import { likeThis } from "./find.js";
import { below } from "./paths.js";
import { picker } from "./picker.js";

const REASONS = {
  "chosen at random": "Chosen at random. It measures the model, so nothing is suggested.",
  "model is undecided": "The model would learn much from this one.",
  "model and machine disagree": "The model and the machine disagree about this one.",
  "unlike anything known": "Unlike anything labelled so far.",
  "may be of a rare class": "It may be of a class that has few rows.",
};
const RENEW_MS = 60_000; // how often the server is told that this tab still has its row

// A row's ticks start as the suggestion. From then on only the person changes them.
const storedTicks = JSON.parse(sessionStorage.ticks ?? "[]");
const ticks = new Map(storedTicks.map(([id, names]) => [id, new Set(names)]));
addEventListener("pagehide", () => {
  sessionStorage.ticks = JSON.stringify([...ticks].map(([id, names]) => [id, [...names]]));
});

function rowCard(row) {
  const whole = h("div.whole", {}, h("div.texts", {}, texts(row)), columns(row));
  return [h("p.reason", {}, REASONS[row.reason]), whole, context(row)];
}

function noRowCard({ waiting, skipped, held, held_minutes: heldMinutes }) {
  if (waiting) return empty("Getting the next text ready…");
  const apart = skipped ? `, apart from ${number(skipped)} skipped` : "";
  const elsewhere = [
    `${counted(held ?? 0, "text")} ${held === 1 ? "is" : "are"} held by another tab. `,
    `A tab lets its texts go ${heldMinutes} minutes after it is closed. `,
  ];
  const train = h("a", { href: "#progress" }, "Train a model");
  return empty(`No text is left for you${apart}. `, held && elsewhere, train, ".");
}

export function labelView() {
  const card = h("section.card.row", {}, empty("Getting the first text ready…"));
  const choices = h("div");
  const tools = h("div.tools");
  const saved = h("span.saved", { role: "status" });
  const tally = h("span");
  const firstClasses = empty(
    "Make a class for this text, or see which ",
    h("a", { href: "#classes" }, "topics"),
    " there are. Suggestions start with the second class.",
  );
  let row = null;
  let chooser = null;
  let drawnClasses = "";
  let isBusy = false;
  let askedAt = 0;

  // An action is ignored while another is waiting for the server.
  const oneAtATime =
    (work) =>
    async (...parameters) => {
      if (isBusy) return;
      isBusy = true;
      try {
        await work(...parameters);
      } finally {
        isBusy = false;
      }
    };

  // A press that comes before the next text could be read must not answer it.
  const onceSeen = (work) =>
    oneAtATime(async (...parameters) => {
      if (!row || isUnseen()) return;
      await work(...parameters);
      justChanged();
    });

  async function next(earlier = null) {
    askedAt = Date.now();
    const reply = await call("next", { tab, back: earlier?.id }).catch(() => ({ waiting: true }));
    // After a restart, only this tab knows why the earlier row was asked.
    const isBack = earlier && reply.row?.id === earlier.id;
    row = isBack ? earlier : reply.row;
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

  const back = oneAtATime(async () => {
    const last = await undo();
    if (!last) return;
    saved.textContent = `Took back ${counted(last.rows.length, last.labels ? "answer" : "skip")}`;

    // Only a single row that has no label again can be asked about here.
    const [earlier] = last.rows;
    if (last.rows.length > 1 || earlier.labels) return;
    if (last.labels) ticks.set(earlier.id, new Set(last.labels));
    await next(earlier);
  });

  const unskip = oneAtATime(async () => {
    if (await change("unskip", {})) await next();
  });

  const newClass = () => editClass(null, { name: below(chooser?.path(), "") });

  function newPicker() {
    if (!ticks.has(row.id)) ticks.set(row.id, new Set(row.suggested));
    const ticked = shared.state.multilabel ? ticks.get(row.id) : new Set();
    return picker(row, ticked, choose);
  }

  function draw(reply) {
    chooser = row ? newPicker() : null;
    fill(card, row ? rowCard(row) : noRowCard(reply));
    fill(choices, chooser?.element, row && firstClasses);
    fill(
      tools,
      button([kbd("←"), "Undo"], back, "quiet"),
      row && button([kbd("→"), "Skip"], skip, "quiet"),
      !row && reply.skipped && button("Ask the skipped ones again", unskip, "quiet"),
      row && button([kbd("="), "More like this"], () => likeThis(row), "quiet"),
      button([kbd("+"), "New class"], newClass, "quiet"),
    );
    $("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  }

  function onState() {
    const { classes, labelled, estimate, by_machine: byMachine } = shared.state;
    fill(
      tally,
      `${number(labelled)} labelled`,
      byMachine && ` · ${number(byMachine)} only by a machine`,
      estimate && ` · ${estimate.brief}`,
      estimate?.has_too_few_rows && `: only ${estimate.rows} were chosen at random`,
    );
    firstClasses.hidden = classes.length > 1;

    const currentClasses = JSON.stringify(
      classes.map(({ name, description }) => [name, description]),
    );
    if (currentClasses !== drawnClasses) chooser?.draw();
    drawnClasses = currentClasses;

    if (!row) {
      oneAtATime(next)();
    } else if (Date.now() - askedAt > RENEW_MS && !isBusy) {
      askedAt = Date.now();
      call("next", { tab, back: row.id }).catch(() => {});
    }
  }

  /** Whether the key was one of its own. */
  function onKey(event) {
    if (chooser?.isTyping()) return chooser.onKey(event);
    // A key that is held down must not answer row after row.
    if (event.repeat && !event.key.match(/Up|Down/)) return true;

    const command = {
      ArrowLeft: !chooser?.path() && back, // within a path, it goes up a level
      ArrowRight: skip,
      "+": newClass,
      "=": () => row && likeThis(row),
    }[event.key];
    if (!command) return chooser?.onKey(event);
    command();
    return true;
  }

  const element = h("div.label", {}, card, choices, tools, h("p.status", {}, saved, tally));
  return { element, onKey, onState };
}
