// Search by words or by meaning, then tick and label many at once.

import { answer, call, shared, undo } from "./api.js";
import { button, context, counted, empty, fill, h, inWords, isUnseen, justChanged, number, tags, texts } from "./dom.js";
import { pickLabels } from "./picker.js";

const PAGE = 40;
let opening = null;

export function likeThis(row) {
  opening = { asked: { by: "row", query: row.id }, title: `Like “${row.texts[0].slice(0, 120)}”` };
  if (location.hash === "#find") dispatchEvent(new Event("hashchange"));
  else location.hash = "#find";
}

export function showGroup({ words, rows }) {
  opening = { rows, title: `About ${words.join(", ")}` };
  location.hash = "#find";
}

/** Rows to tick, and what to do with them. */
export function tickList() {
  const [list, bar] = [h("ul.rows"), h("div.bar")];
  const element = h("div", {}, bar, list);
  const ticked = new Set();
  let [rows, total, title, note, source] = [[], 0, "", "", null];

  async function load(get, heading = "", count = PAGE) {
    source = { get, count };
    const found = await get(count).catch((error) => ({ rows: [], total: 0, error }));
    if (source.get !== get) return;  // a later search has overtaken it
    ({ rows, total } = found);
    [title, note] = [heading, ""];
    for (const id of ticked) if (!rows.some((row) => row.id === id)) ticked.delete(id);
    fill(list, rows.map(item), !rows.length && empty(found.error?.message ?? "No such texts."),
      total > rows.length && count < 1000 &&
        h("li.more", {}, button("Show more", () => load(get, heading, count + PAGE))));
    drawBar();
  }

  function item(row) {
    const box = h("input", { type: "checkbox", checked: ticked.has(row.id), onchange: () => {
      if (!ticked.delete(row.id)) ticked.add(row.id);
      drawBar();
    } });
    return h("li", {}, h("label", {}, box, h("div", {}, texts(row), context(row))),
      h("div.side", {}, row.labels && h("span.tags", { title: row.by ?? "" }, tags(row.labels)),
        row.labels ? button("Change", () => give([row]), "quiet")
          : button("More like this", () => likeThis(row), "quiet")));
  }

  async function give(some) {
    const present = (some.length === 1 && some[0].labels) || [];
    const labels = await pickLabels(`Label ${counted(some.length, "text")} as`, present);
    if (!labels || !(await answer(some, labels))) return;
    ticked.clear();
    await load(source.get, title, source.count);
    note = `Saved ${number(some.length)} as ${inWords(labels)}`;
    drawBar();
    bar.querySelector("button").focus();
    justChanged();
  }

  function tickAll() {
    const isAll = ticked.size === rows.length;
    for (const row of rows) ticked[isAll ? "delete" : "add"](row.id);
    for (const box of list.querySelectorAll("input")) box.checked = !isAll;
    drawBar();
    bar.lastChild.focus();
  }

  const labelTicked = () => ticked.size && give(rows.filter((row) => ticked.has(row.id)));
  const back = async () => !isUnseen() && (await undo()) && load(source.get, title, source.count);

  function drawBar() {
    fill(bar, h("span.hint", { role: "status" }, note || title || counted(total, "text")),
      note && button("Undo", back, "quiet"),
      button(ticked.size && ticked.size === rows.length ? "Tick none" : "Tick all", tickAll),
      h("button.primary", { disabled: !ticked.size, onclick: labelTicked },
        `Label ${ticked.size || "the"} ticked`));
  }

  list.onkeydown = (event) => {
    const boxes = [...list.querySelectorAll("input")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (!boxes.includes(event.target) || !(step || event.key === "Enter")) return;
    event.preventDefault();
    if (step) boxes[boxes.indexOf(event.target) + step]?.focus();
    else labelTicked();
  };
  return { element, load };
}

export const searching = (asked) => (count) => call("search", { ...asked, count });

export function findView() {
  const list = tickList();
  const query = h("input", { type: "search", "aria-label": "Search", placeholder: "Search the unlabelled texts" });
  const by = h("select", { "aria-label": "Search by", onchange: () => search() },
    h("option", { value: "words" }, "with these words"),
    h("option", { value: "meaning" }, "with this meaning"));

  function search(event) {
    event?.preventDefault();
    const isNear = by.value === "meaning" && query.value.trim();
    const { read, rows } = shared.state;
    const title = `The nearest first${read < rows ? `, of the ${number(read)} read so far` : ""}`;
    list.load(searching({ by: isNear ? "meaning" : "words", query: query.value }), isNear ? title : "");
  }

  const { asked, rows, title } = opening ?? {};
  opening = null;
  if (rows) {
    const isAnswered = (row) => shared.history.some((one) => one.labels && one.rows.includes(row));
    list.load(async () => ({ rows: rows.filter((row) => !isAnswered(row)), total: 0 }), title);
  } else if (asked) list.load(searching(asked), title);
  else search();
  const form = h("form.search", { onsubmit: search }, query, by, h("button.plain", {}, "Search"));
  return { element: h("div", {}, form, list.element), focus: !title && query };
}
