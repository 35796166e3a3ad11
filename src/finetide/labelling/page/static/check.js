// The labels that look wrong, and those that were given, to change.

import { answer, call, shared, who } from "./api.js";
import {
  $,
  button,
  columns,
  context,
  empty,
  fill,
  h,
  hint,
  inWords,
  isUnseen,
  justChanged,
  oneLine,
  option,
  tags,
  texts,
} from "./dom.js";
import { searching, tickList } from "./find.js";
import { pickLabels } from "./picker.js";

function suspectCard(row) {
  let isSaving = false;

  async function settle(labels) {
    if (!labels || isSaving || isUnseen()) return;
    isSaving = true;
    const isSaved = await answer([row], labels, row.suggested);
    isSaving = false;
    if (!isSaved) return;

    justChanged();
    const following = card.nextElementSibling;
    card.replaceWith(h("p.hint.settled", { role: "status" }, `Saved as ${inWords(labels)}`));
    (following?.querySelector("button") ?? $("main")).focus();
  }

  const pickAnother = async () => settle(await pickLabels("Label it as", row.labels));
  const neighbour = (near) => h("li", {}, oneLine(near), h("span.tags", {}, tags(near.labels)));
  const actions = h(
    "div.actions",
    {},
    button(`Keep ${inWords(row.labels)}`, () => settle(row.labels)),
    button(`Change to ${inWords(row.suggested)}`, () => settle(row.suggested)),
    button("Another…", pickAnother, "quiet"),
  );
  const card = h(
    "article.card.suspect",
    {},
    texts(row),
    columns(row),
    context(row),
    h("h3", {}, "The nearest labelled texts"),
    h("ul.neighbours", {}, row.neighbours.map(neighbour)),
    actions,
  );
  return card;
}

function suspectsSection() {
  const cards = h("div.suspects");
  call("suspects").then(
    (rows) => fill(cards, rows.length ? rows.map(suspectCard) : empty("None at the moment.")),
    (error) => fill(cards, empty(error.message)),
  );
  return [
    h("h2", {}, "Labels that look wrong"),
    hint("A model that had not seen these rows disagrees. It is often the one that is wrong."),
    cards,
  ];
}

function answersSection() {
  const list = tickList();
  const query = h("input", {
    type: "search",
    "aria-label": "Words",
    placeholder: "Words",
    oninput: search,
  });
  const whose = h(
    "select",
    { "aria-label": "Whose", onchange: search },
    option("own", "Yours"),
    option("all", "Everyone's"),
  );
  const label = h(
    "select",
    { "aria-label": "Class", onchange: search },
    option("", "All classes"),
    shared.state.classes.map(({ name }) => option(name, name)),
  );

  function search() {
    const rows = whose.value === "all" ? { among: "labelled" } : { among: "answers", who: who() };
    list.load(searching({ ...rows, label: label.value, query: query.value }));
  }

  search();
  return [
    h("h2", {}, "Answers, the newest first"),
    h("div.search", {}, query, whose, label),
    list.element,
  ];
}

export function checkView() {
  return { element: h("div", {}, suspectsSection(), answersSection()) };
}
