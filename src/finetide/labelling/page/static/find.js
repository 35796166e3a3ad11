// Search by words or by meaning, then tick and label many at once.

import { answer, call, shared, undo } from "./api.js";
import {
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
  number,
  option,
  tags,
  texts,
} from "./dom.js";
import { pickLabels } from "./picker.js";

const PAGE_ROWS = 40;
const MAX_ROWS = 1000; // that the server gives for one search
const TITLE_CHARACTERS = 120;

// What another view wants this one to open with: a title, and a function that gets the rows.
let opening = null;
// The ticked rows by their ids. They outlast a search, also one by "More like this".
const tickedInFind = new Map();

/** Gives a function that gets the first so many rows of this search. */
export const searching = (search) => (count) => call("search", { ...search, count });

export function likeThis(row) {
  const title = `Like “${row.texts[0].slice(0, TITLE_CHARACTERS)}”`;
  opening = { title, getRows: searching({ by: "row", query: row.id }) };
  if (location.hash === "#find") dispatchEvent(new Event("hashchange"));
  else location.hash = "#find";
}

export function showGroup({ words, rows }) {
  const isAnswered = (row) => shared.history.some((step) => step.labels && step.rows.includes(row));
  const getRows = async () => ({ rows: rows.filter((row) => !isAnswered(row)), total: 0 });
  opening = { title: `About ${words.join(", ")}`, getRows };
  location.hash = "#find";
}

/** Rows to tick, and what to do with them. A ticked row stays in the list, whatever is searched. */
export function tickList(ticked = new Map()) {
  const list = h("ul.rows");
  const bar = h("div.bar");
  let rows = [];
  let total = 0;
  let title = "";
  let savedNote = "";
  let source = null;

  async function load(getRows, heading = "", count = PAGE_ROWS) {
    source = { getRows, count };
    const reply = await getRows(count).catch((error) => ({ rows: [], total: 0, error }));
    if (source.getRows !== getRows) return; // a later search has overtaken it

    rows = reply.rows;
    total = reply.total;
    title = heading;
    savedNote = "";
    for (const row of rows) {
      if (ticked.has(row.id)) ticked.set(row.id, row); // as it stands now
    }
    const kept = [...ticked.values()].filter((row) => !rows.includes(row));

    const hasMore = total > rows.length && count < MAX_ROWS;
    const showMore = () => load(getRows, heading, count + PAGE_ROWS);
    fill(
      list,
      kept.length && [divider("Ticked earlier"), kept.map(item), divider("Found now")],
      rows.length ? rows.map(item) : empty(reply.error?.message ?? "No such texts."),
      hasMore && h("li.more", {}, button("Show more", showMore)),
    );
    drawBar();
  }

  const reload = () => load(source.getRows, title, source.count);

  const divider = (words) => h("li.kept.hint", {}, words);
  const areAllTicked = () => ticked.size > 0 && rows.every((row) => ticked.has(row.id));

  function toggle(row) {
    if (ticked.has(row.id)) ticked.delete(row.id);
    else ticked.set(row.id, row);
    drawBar();
  }

  function item(row) {
    const box = h("input", {
      type: "checkbox",
      value: row.id,
      checked: ticked.has(row.id),
      onchange: () => toggle(row),
    });
    const side = h("div.side");
    if (row.labels) {
      const labels = h("span.tags", { title: row.by ?? "" }, tags(row.labels));
      fill(
        side,
        labels,
        button("Change", () => labelRows([row]), "quiet"),
      );
    } else {
      fill(
        side,
        button("More like this", () => likeThis(row), "quiet"),
      );
    }
    const whole = h("div", {}, texts(row), columns(row), context(row));
    return h("li", {}, h("label", {}, box, whole), side);
  }

  async function labelRows(chosen) {
    const present = chosen.length === 1 ? chosen[0].labels : null;
    const labels = await pickLabels(`Label ${counted(chosen.length, "text")} as`, present ?? []);
    if (!labels) return;
    const isSaved = await answer(chosen, labels);
    if (!isSaved) return;

    for (const row of chosen) ticked.delete(row.id);
    await reload();
    savedNote = `Saved ${number(chosen.length)} as ${inWords(labels)}`;
    drawBar();
    bar.querySelector("button").focus();
    justChanged();
  }

  function labelTicked() {
    if (ticked.size) labelRows([...ticked.values()]);
  }

  function tickAllOrNone() {
    if (areAllTicked()) ticked.clear();
    else rows.forEach((row) => ticked.set(row.id, row));
    for (const box of list.querySelectorAll("input")) box.checked = ticked.has(box.value);
    drawBar();
    bar.lastChild.focus();
  }

  async function undoLast() {
    if (isUnseen()) return;
    if (await undo()) await reload();
  }

  function drawBar() {
    fill(
      bar,
      h("span.hint", { role: "status" }, savedNote || title || counted(total, "text")),
      savedNote && button("Undo", undoLast, "quiet"),
      button(areAllTicked() ? "Tick none" : "Tick all", tickAllOrNone),
      h(
        "button.primary",
        { disabled: !ticked.size, onclick: labelTicked },
        `Label ${ticked.size || "the"} ticked`,
      ),
    );
  }

  list.onkeydown = (event) => {
    const boxes = [...list.querySelectorAll("input")];
    const index = boxes.indexOf(event.target);
    const command = {
      ArrowDown: () => boxes[index + 1]?.focus(),
      ArrowUp: () => boxes[index - 1]?.focus(),
      Enter: labelTicked,
    }[event.key];
    if (index < 0 || !command) return;
    event.preventDefault();
    command();
  };
  return { element: h("div", {}, bar, list), load };
}

export function findView() {
  const list = tickList(tickedInFind);
  const query = h("input", {
    type: "search",
    "aria-label": "Search",
    placeholder: "Search the unlabelled texts",
  });
  const by = h(
    "select",
    { "aria-label": "Search by", onchange: () => search() },
    option("words", "with these words"),
    option("meaning", "with this meaning"),
  );

  function search(event) {
    event?.preventDefault();
    if (by.value === "meaning" && query.value.trim()) {
      const { read, rows } = shared.state;
      const limit = read < rows ? `, of the ${number(read)} read so far` : "";
      list.load(searching({ by: "meaning", query: query.value }), `The nearest first${limit}`);
    } else {
      list.load(searching({ by: "words", query: query.value }));
    }
  }

  // A ticked row may have been labelled in another view since.
  const answered = shared.history.filter((step) => step.labels).flatMap((step) => step.rows);
  for (const row of answered) tickedInFind.delete(row.id);

  const focus = opening ? null : query;
  if (opening) list.load(opening.getRows, opening.title);
  else search();
  opening = null;

  const form = h("form.search", { onsubmit: search }, query, by, h("button.plain", {}, "Search"));
  return { element: h("div", {}, form, list.element), focus };
}
