// The labels that look wrong, and those that were given, to change.

import { answer, call, shared, who } from "./api.js";
import { $, button, context, empty, fill, h, inWords, isUnseen, justChanged, tags, texts } from "./dom.js";
import { searching, tickList } from "./find.js";
import { pickLabels } from "./picker.js";

function suspect(row) {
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
  const other = async () => settle(await pickLabels("Label it as", row.labels));
  const card = h("article.card.suspect", {}, texts(row), context(row),
    h("h3", {}, "The nearest labelled texts"),
    h("ul.neighbours", {}, row.neighbours.map((near) =>
      h("li", {}, h("span", { dir: "auto" }, near.texts.join(" | ")), h("span.tags", {}, tags(near.labels))))),
    h("div.actions", {},
      button(`Keep ${inWords(row.labels)}`, () => settle(row.labels)),
      button(`Change to ${inWords(row.suggested)}`, () => settle(row.suggested)),
      button("Another…", other, "quiet")));
  return card;
}

export function checkView() {
  const suspects = h("div.suspects");
  call("suspects").then((rows) => fill(suspects, rows.map(suspect),
    !rows.length && empty("None at the moment.")), (error) => fill(suspects, empty(error.message)));

  const list = tickList();
  const search = () => list.load(searching({
    among: whose.value === "all" ? "labelled" : "answers", who: whose.value === "all" ? null : who(),
    label: label.value, query: query.value,
  }));
  const query = h("input", { type: "search", "aria-label": "Words", placeholder: "Words", oninput: search });
  const whose = h("select", { "aria-label": "Whose", onchange: search },
    h("option", { value: "own" }, "Yours"), h("option", { value: "all" }, "Everyone's"));
  const label = h("select", { "aria-label": "Class", onchange: search },
    h("option", { value: "" }, "All classes"),
    shared.state.classes.map(({ name }) => h("option", { value: name }, name)));
  search();
  return { element: h("div", {},
    h("h2", {}, "Labels that look wrong"),
    h("p.hint", {}, "A model that had not seen these rows disagrees. It is often the one that is wrong."),
    suspects,
    h("h2", {}, "Answers, the newest first"), h("div.search", {}, query, whose, label), list.element) };
}
