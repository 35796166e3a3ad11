// Choosing a row's labels: a key for each class, or type-ahead when there are many.

import { editClass, named, shared } from "./api.js";
import { button, fill, h, kbd } from "./dom.js";

const DIGIT_KEYS = 9; // with more classes than that, they are ranked and can be typed

/** How well a class's name matches what was typed. The lower, the better. */
function rankOfName(name, query) {
  const lowered = name.toLowerCase();
  if (lowered === query) return 0;
  if (lowered.startsWith(query)) return 1;
  return lowered.includes(query) ? 2 : 3;
}

/** The classes that fit the query, the best first. With no query, the `preferred` come first. */
function rankedClasses(query, preferred) {
  function fits({ name, description }) {
    const words = `${name} ${description}`.toLowerCase();
    return query.split(/\s+/).every((word) => words.includes(word));
  }

  function rank({ name }) {
    if (query) return rankOfName(name, query);
    return preferred.includes(name) ? preferred.indexOf(name) : preferred.length;
  }

  return shared.state.classes.filter(fits).sort((a, b) => rank(a) - rank(b));
}

/**
 * Lets a person pick a row's labels, and calls `choose` with them.
 * `chosen` holds the ticks. It is the caller's, so that they outlast the picker.
 */
export function picker({ suggested = [], likely = [] }, chosen, choose) {
  const { multilabel } = shared.state;
  const firstTicked = [...chosen];
  let isMany = false;
  let shown = [];
  let active = multilabel || !suggested.length ? -1 : 0; // which of those Enter would pick

  const list = h("div.choices");
  const summary = h("span.tags");
  const search = h("input.filter", {
    type: "text",
    placeholder: "Type a class's name",
    "aria-label": "Class",
    autocomplete: "off",
    oninput: () => {
      active = 0;
      draw();
    },
  });
  const actions = h(
    "div.actions",
    {},
    summary,
    button([kbd("0"), "None of these"], () => choose([])),
    button([kbd("Enter"), "Save"], saveTicked, "primary"),
  );
  const element = h("div.picker", {}, search, list, multilabel && actions);

  function followRenames() {
    const renamed = named(chosen);
    chosen.clear();
    for (const name of renamed) chosen.add(name);
    suggested = named(suggested);
  }

  function choiceButton({ name, description }, index) {
    const properties = {
      type: "button",
      onclick: () => pick(name),
      title: description,
      tabIndex: isMany ? -1 : 0,
    };
    if (multilabel) properties["aria-pressed"] = chosen.has(name);

    const digit = index < DIGIT_KEYS && !search.value && kbd(String(index + 1));
    const words = h(
      "span.words",
      {},
      h("span.name", {}, name),
      description && h("small", {}, description),
    );
    const mark = h("span.suggested", {}, "suggested", !multilabel && kbd("Enter"));
    const choice = h("button.choice", properties, digit, words, suggested.includes(name) && mark);
    choice.classList.toggle("active", isMany && index === active);
    return choice;
  }

  function draw() {
    const focused = [...list.children].indexOf(document.activeElement);
    followRenames();

    isMany = shared.state.classes.length > DIGIT_KEYS;
    element.classList.toggle("many", isMany);
    search.hidden = !isMany;
    if (isMany) {
      const query = search.value.trim().toLowerCase();
      shown = rankedClasses(query, [...suggested, ...firstTicked, ...likely]);
    } else {
      search.value = "";
      shown = shared.state.classes;
    }

    if (search.value && !shown.length) {
      fill(list, button(`New class “${search.value}”`, add, "choice"));
    } else {
      fill(list, shown.map(choiceButton));
    }
    list.children[focused]?.focus();
    fill(summary, isMany && [...chosen].map((name) => h("span.tag", {}, name)));
  }

  function pick(name) {
    if (!multilabel) {
      choose([name]);
      return;
    }
    if (chosen.has(name)) chosen.delete(name);
    else chosen.add(name);
    search.value = "";
    active = -1;
    draw();
  }

  async function add() {
    const name = await editClass(null, { name: search.value });
    if (!name) return;
    chosen.delete(name); // so that picking it ticks it
    pick(name);
  }

  function saveTicked() {
    if (chosen.size) choose([...chosen]);
  }

  function enter() {
    if (isMany && shown[active]) pick(shown[active].name);
    else if (search.value) add();
    else if (multilabel) saveTicked();
    else if (suggested.length) choose(suggested);
  }

  function moveActive(step) {
    active = Math.max(0, Math.min(shown.length - 1, active + step));
    draw();
    list.children[active].scrollIntoView({ block: "nearest" });
  }

  /** What a key does here, if anything. */
  function commandFor({ key, target }) {
    if (key === "Enter") {
      // On a button or a link, Enter is theirs. But on a tick it saves, and Space ticks.
      const isOnTick = multilabel && target.closest(".choice");
      return target.closest("button, a") && !isOnTick ? null : enter;
    }
    if (isMany && key === "ArrowDown") return () => moveActive(1);
    if (isMany && key === "ArrowUp") return () => moveActive(-1);

    const isPartOfName = search.value || (isMany && shown.some(({ name }) => name.startsWith(key)));
    if (isPartOfName) return null;
    if (/^[1-9]$/.test(key) && shown[key - 1]) return () => pick(shown[key - 1].name);
    if (key === "0" && multilabel) return () => choose([]);
    return null;
  }

  /** Whether the key was one of its own. Any other character goes to the search. */
  function onKey(event) {
    const command = commandFor(event);
    if (command) command();
    else if (isMany && /^\S$/.test(event.key)) search.focus();
    return Boolean(command);
  }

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
    const actions = h(
      "div.actions",
      {},
      button("New class", add),
      button("Cancel", () => end(null)),
    );
    const sheet = h("dialog.wide", { tabIndex: -1 }, h("p.question", {}, title), element, actions);
    // A handler that returned false would swallow the key, and no name could be typed.
    sheet.addEventListener("keydown", (event) => {
      if (onKey(event)) event.preventDefault();
    });
    sheet.onclose = () => {
      resolve(null);
      sheet.remove();
    };
    document.body.append(sheet);
    sheet.showModal();
    (sheet.querySelector("input:not([hidden])") ?? sheet).focus();
  });
}
