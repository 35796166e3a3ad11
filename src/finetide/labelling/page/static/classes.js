// The classes, and groups of texts that might make new ones.

import { call, change, editClass, shared } from "./api.js";
import { button, counted, empty, fill, h, hint, oneLine } from "./dom.js";
import { showGroup } from "./find.js";

const EXAMPLES = 3; // of each group

function classItem({ name, description, rows }) {
  const words = h(
    "div.words",
    {},
    h("span.name", {}, name),
    h("small", {}, description || "No description"),
  );
  const side = h(
    "div.side",
    {},
    h("span.hint", {}, counted(rows, "row")),
    !rows && button("Remove", () => change("classes/remove", { name }), "quiet"),
    button("Change", () => editClass(name, { name, description }), "quiet"),
  );
  return h("li", {}, words, side);
}

function groupCard(group) {
  const examples = group.rows.slice(0, EXAMPLES).map((row) => h("li", {}, oneLine(row)));
  const open = button(`Look at ${counted(group.rows.length, "text")}`, () => showGroup(group));
  return h(
    "article.card",
    {},
    h("h3", {}, group.words.join(", ")),
    h("ul.neighbours", {}, examples),
    h("div.actions", {}, open),
  );
}

/** Gives a function that draws values in an element, but only when they have changed. */
function drawingIn(element, drawValue, ifEmpty) {
  let drawn = null;
  return (values) => {
    const current = JSON.stringify(values);
    if (current === drawn) return; // or the keyboard's focus would be lost every second
    drawn = current;
    fill(element, values.length ? values.map(drawValue) : empty(ifEmpty));
  };
}

export function classesView() {
  const classes = h("ul.rows");
  const groups = h("div.groups");
  const drawClasses = drawingIn(classes, classItem, "There are none yet.");
  const drawGroups = drawingIn(groups, groupCard, "None at the moment.");

  function onState() {
    drawClasses(shared.state.classes);
    call("groups").then(drawGroups, () => {});
  }

  const newClass = button("New class", () => editClass(), "primary");
  const element = h(
    "div",
    {},
    h("div.heading", {}, h("h2", {}, "Classes"), newClass),
    hint("The model reads names and descriptions, so good ones give good suggestions."),
    classes,
    h("h2", {}, "Texts that fit no class well"),
    hint("Each group may be a new class, or a side of one that the model has not met."),
    groups,
  );
  return { element, onState };
}
