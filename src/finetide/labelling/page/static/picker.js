// Choosing a row's labels: a key for each class, or type-ahead when there are many.

import { editClass, named, shared } from "./api.js";
import { button, fill, h } from "./dom.js";

const KEYS = 9;

/** `chosen` holds the ticks. It is the caller's, so that they outlast the picker. */
export function picker({ suggested = [], likely = [] }, chosen, choose) {
  const { multilabel } = shared.state;
  const ticked = [...chosen];
  let isMany = false;
  const list = h("div.choices");
  const search = h("input.filter", {
    type: "text", placeholder: "Type a class's name", "aria-label": "Class", autocomplete: "off",
    oninput: () => { active = 0; draw(); },
  });
  let shown = [];
  let active = multilabel || !suggested.length ? -1 : 0;

  function matching() {
    const query = search.value.trim().toLowerCase();
    const rank = ({ name }) => {
      const lower = name.toLowerCase();
      if (query) return lower === query ? 0 : lower.startsWith(query) ? 1 : lower.includes(query) ? 2 : 3;
      const place = [...suggested, ...ticked, ...likely].indexOf(name);
      return place < 0 ? Infinity : place;
    };
    const fits = ({ name, description }) =>
      query.split(/\s+/).every((word) => `${name} ${description}`.toLowerCase().includes(word));
    const { classes } = shared.state;
    return isMany ? classes.filter(fits).sort((a, b) => rank(a) - rank(b) || 0) : classes;
  }

  function draw() {
    const focused = [...list.children].indexOf(document.activeElement);
    const renamed = named(chosen);
    chosen.clear();
    for (const name of renamed) chosen.add(name);
    suggested = named(suggested);
    isMany = shared.state.classes.length > KEYS;
    element.classList.toggle("many", isMany);
    search.hidden = !isMany;
    if (!isMany) search.value = "";
    shown = matching();
    fill(list, shown.map(({ name, description }, at) =>
      h(`button.choice${isMany && at === active ? ".active" : ""}`,
        { type: "button", onclick: () => pick(name), title: description,
          tabIndex: isMany ? -1 : 0, ...(multilabel && { "aria-pressed": chosen.has(name) }) },
        at < KEYS && !search.value && h("kbd", {}, String(at + 1)),
        h("span.words", {}, h("span.name", {}, name), description && h("small", {}, description)),
        suggested.includes(name) && h("span.suggested", {}, "suggested", !multilabel && h("kbd", {}, "Enter")))),
    search.value && !shown.length && button(`New class “${search.value}”`, add, "choice"));
    list.children[focused]?.focus();
    fill(summary, isMany && multilabel && [...chosen].map((name) => h("span.tag", {}, name)));
  }

  function pick(name) {
    if (!multilabel) return choose([name]);
    if (!chosen.delete(name)) chosen.add(name);
    search.value = "";
    active = -1;
    return draw();
  }

  async function add() {
    const name = await editClass(null, { name: search.value });
    if (!name) return;
    chosen.delete(name);  // so that picking it ticks it
    pick(name);
  }

  function enter() {
    if (isMany && shown[active]) pick(shown[active].name);
    else if (search.value) add();
    else if (multilabel ? chosen.size : suggested.length) choose(multilabel ? [...chosen] : suggested);
  }

  /** Whether the key was one of its own. */
  function onKey({ key, target }) {
    const isName = search.value || (isMany && shown.some(({ name }) => name.startsWith(key)));
    const isOnControl = target.closest("button, a") && !(multilabel && target.closest(".choice"));
    if (key === "Enter" && !isOnControl) enter();
    else if (/^[1-9]$/.test(key) && !isName && shown[key - 1]) pick(shown[key - 1].name);
    else if (key === "0" && multilabel && !isName) choose([]);
    else if (isMany && (key === "ArrowDown" || key === "ArrowUp")) {
      active = Math.max(0, Math.min(shown.length - 1, active + (key === "ArrowDown" ? 1 : -1)));
      draw();
      list.children[active].scrollIntoView({ block: "nearest" });
    } else {
      if (isMany && /^\S$/.test(key)) search.focus();
      return false;
    }
    return true;
  }

  const summary = h("span.tags");
  const element = h("div.picker", {}, search, list,
    multilabel && h("div.actions", {}, summary,
      button([h("kbd", {}, "0"), "None of these"], () => choose([])),
      button([h("kbd", {}, "Enter"), "Save"], () => chosen.size && choose([...chosen]), "primary")));
  draw();
  return { element, onKey, draw, add, isTyping: () => Boolean(search.value) };
}

/** The same in a sheet of its own. Resolves to the labels, or to null. */
export function pickLabels(title, ticked = []) {
  return new Promise((resolve) => {
    const end = (labels) => {
      resolve(labels);
      sheet.close();
    };
    const { element, onKey, add } = picker({}, new Set(ticked), end);
    const sheet = h("dialog.wide", { tabIndex: -1 }, h("p.question", {}, title), element,
      h("div.actions", {}, button("New class", add), button("Cancel", () => end(null))));
    sheet.onkeydown = (event) => onKey(event) && event.preventDefault();
    sheet.onclose = () => {
      resolve(null);
      sheet.remove();
    };
    document.body.append(sheet);
    sheet.showModal();
    (sheet.querySelector("input:not([hidden])") ?? sheet).focus();
  });
}
