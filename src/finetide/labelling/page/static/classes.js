// The classes, and groups of texts that might make new ones.

import { call, change, editClass, shared } from "./api.js";
import { button, counted, empty, fill, h } from "./dom.js";
import { showGroup } from "./find.js";

export function classesView() {
  const [list, groups] = [h("ul.rows"), h("div.groups")];
  const drawn = new Map();

  // Only when something is new, or the keyboard's focus would be lost every second.
  function draw(element, values, each, otherwise) {
    if (drawn.get(element) === JSON.stringify(values)) return;
    drawn.set(element, JSON.stringify(values));
    fill(element, values.map(each), !values.length && empty(otherwise));
  }

  const item = (one) => h("li", {},
    h("div.words", {}, h("span.name", {}, one.name), h("small", {}, one.description || "No description")),
    h("div.side", {}, h("span.hint", {}, counted(one.rows, "row")),
      !one.rows && button("Remove", () => change("classes/remove", { name: one.name }), "quiet"),
      button("Change", () => editClass(one.name, one), "quiet")));

  const group = (one) => h("article.card", {}, h("h3", {}, one.words.join(", ")),
    h("ul.neighbours", {}, one.rows.slice(0, 3).map((row) =>
      h("li", {}, h("span", { dir: "auto" }, row.texts.join(" | "))))),
    h("div.actions", {}, button(`Look at ${counted(one.rows.length, "text")}`, () => showGroup(one))));

  function onState() {
    draw(list, shared.state.classes, item, "There are none yet.");
    call("groups").then((found) => draw(groups, found, group, "None at the moment."), () => {});
  }

  return { onState, element: h("div", {},
    h("div.heading", {}, h("h2", {}, "Classes"), button("New class", () => editClass(), "primary")),
    h("p.hint", {}, "The model reads names and descriptions, so good ones give good suggestions."),
    list,
    h("h2", {}, "Texts that fit no class well"),
    h("p.hint", {}, "Each group may be a new class, or a side of one that the model has not met."),
    groups) };
}
