// Choosing a row's labels: a key for each class, or type-ahead when there are many.
// Classes that are paths are picked level by level.

import { editClass, named, shared } from "./api.js";
import { button, fill, h, isUnseen, kbd } from "./dom.js";
import { below, depth, isWithin, nextSteps, parent, rest } from "./paths.js";

const DIGIT_KEYS = 9; // with more choices than that, they are ranked and can be typed

/** How well a class's name matches what was typed. The lower, the better. */
function rankOfName(name, query) {
  const lowered = name.toLowerCase();
  if (lowered === query) return 0;
  if (lowered.startsWith(query)) return 1;
  return lowered.includes(query) ? 2 : 3;
}

/** The classes below a path that fit the query, the best first. */
function matchingClasses(query, path) {
  function fits({ name, description }) {
    const words = `${rest(name, path)} ${description}`.toLowerCase();
    const isBelow = name !== path && isWithin(name, path);
    return isBelow && query.split(/\s+/).every((word) => words.includes(word));
  }

  const rank = ({ name }) => rankOfName(rest(name, path), query);
  return shared.state.classes.filter(fits).sort((a, b) => rank(a) - rank(b));
}

/** Whether picking a choice gives this class, or comes nearer to it. */
const leadsTo = (choice, name) =>
  choice.isBranch ? isWithin(name, choice.name) : choice.name === name;

function preferredFirst(choices, preferred) {
  function rank(choice) {
    const index = preferred.findIndex((name) => leadsTo(choice, name));
    return index < 0 ? preferred.length : index;
  }

  return [...choices].sort((a, b) => rank(a) - rank(b));
}

/**
 * Lets a person pick a row's labels, and calls `choose` with them.
 * `chosen` holds the ticks. It is the caller's, so that they outlast the picker.
 */
export function picker({ suggested = [], likely = [], machine = [] }, chosen, choose) {
  const { multilabel } = shared.state;
  const firstTicked = [...chosen];
  let path = ""; // the levels that have been picked so far
  let canType = false;
  let isRanked = false;
  let shown = [];
  // Which of those Enter would pick. With none, it takes the suggestion or saves the ticks.
  let active = multilabel || shared.state.levels || !suggested.length ? -1 : 0;

  const trail = h("div.trail", { "aria-live": "polite" });
  const list = h("div.choices");
  const summary = h("span.tags");
  const search = h("input.filter", {
    type: "text",
    placeholder: "Type a class's name",
    "aria-label": "Class",
    autocomplete: "off",
    oninput: () => {
      active = shared.state.levels && !search.value ? -1 : 0;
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
  const element = h("div.picker", { tabIndex: -1 }, trail, search, list, multilabel && actions);

  const canStopHere = () => shared.state.classes.some(({ name }) => name === path);

  function followRenames() {
    const renamed = named(chosen);
    chosen.clear();
    for (const name of renamed) chosen.add(name);
    suggested = named(suggested);
    machine = named(machine);
    if (!nextSteps(shared.state.classes, path).length) path = "";
  }

  /** Says who would give this choice, and for a branch how their path goes on. */
  function marks(choice) {
    function mark(tag, words, labels, key = null) {
      const label = labels.find((name) => leadsTo(choice, name));
      const goesOn = label && rest(label, choice.name);
      return label && h(tag, {}, goesOn ? `${words}: ${goesOn}` : words, key);
    }

    const enterKey = !multilabel && !(canType && shown[active]) && kbd("Enter");
    return h(
      "span.marks",
      {},
      mark("span.suggested", "suggested", suggested, enterKey),
      mark("span.machine", "machine's answer", machine),
    );
  }

  function choiceButton(choice, index) {
    const { name, description, isBranch } = choice;
    const properties = {
      type: "button",
      onclick: () => pick(choice),
      title: description,
      tabIndex: isRanked ? -1 : 0,
    };
    if (multilabel) properties["aria-pressed"] = chosen.has(name);

    const digit = index < DIGIT_KEYS && !search.value && kbd(String(index + 1));
    const words = h(
      "span.words",
      {},
      h("span.name", {}, rest(name, path)),
      description && h("small", {}, description),
    );
    const entry = h("button.choice", properties, digit, words);
    const isCrowded = canType || shared.state.levels;
    (isCrowded ? words : entry).append(marks(choice));
    entry.classList.toggle("branch", Boolean(isBranch));
    entry.classList.toggle("active", canType && index === active);
    return entry;
  }

  function drawTrail() {
    const { levels } = shared.state;
    trail.hidden = !levels;
    if (!levels) return;
    const stop = [kbd("0"), `Only ${path}`, marks({ name: path })];
    fill(
      trail,
      path && button([kbd("←"), "Back"], goUp, "quiet"),
      path && h("span.tag", {}, path),
      h("span.hint", {}, levels[depth(path)] ?? `Level ${depth(path) + 1}`),
      canStopHere() && button(stop, () => choose([path])),
    );
  }

  function draw() {
    const focused = [...list.children].indexOf(document.activeElement);
    followRenames();

    const { classes, levels } = shared.state;
    const choices = levels ? nextSteps(classes, path) : classes;
    canType = classes.length > DIGIT_KEYS;
    isRanked = choices.length > DIGIT_KEYS;
    element.classList.toggle("many", canType);
    search.hidden = !canType;
    if (!canType) search.value = "";

    const query = search.value.trim().toLowerCase();
    const preferred = [...suggested, ...machine, ...firstTicked, ...likely];
    if (query) shown = matchingClasses(query, path);
    else shown = isRanked ? preferredFirst(choices, preferred) : choices;

    if (search.value && !shown.length) {
      fill(list, button(`New class “${below(path, search.value)}”`, add, "choice"));
    } else {
      fill(list, shown.map(choiceButton));
    }
    drawTrail();
    list.children[focused]?.focus();
    fill(summary, canType && [...chosen].map((name) => h("span.tag", {}, name)));
  }

  function goTo(newPath) {
    if (isUnseen()) return; // the second of a double press would open a branch of the next text
    path = newPath;
    search.value = "";
    active = -1;
    element.focus({ preventScroll: true }); // or Enter would press a button of the new level
    draw();
    list.scrollTop = 0;
  }

  function goUp() {
    goTo(parent(path));
  }

  function pick({ name, isBranch }) {
    if (isBranch) goTo(name);
    else if (multilabel) toggle(name);
    else choose([name]);
  }

  function toggle(name) {
    if (chosen.has(name)) chosen.delete(name);
    else chosen.add(name);
    search.value = "";
    active = -1;
    draw();
  }

  async function add() {
    const name = await editClass(null, { name: below(path, search.value) });
    if (!name) return;
    chosen.delete(name); // so that picking it ticks it
    pick({ name });
  }

  function saveTicked() {
    if (chosen.size) choose([...chosen]);
  }

  function enter() {
    if (canType && shown[active]) pick(shown[active]);
    else if (search.value) add();
    else if (multilabel) saveTicked();
    else if (suggested.some((name) => isWithin(name, path))) choose(suggested);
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
    if (canType && key === "ArrowDown") return () => moveActive(1);
    if (canType && key === "ArrowUp") return () => moveActive(-1);

    const beginsName = isRanked && shown.some(({ name }) => rest(name, path).startsWith(key));
    if (search.value || beginsName) return null;
    if (/^[1-9]$/.test(key) && shown[key - 1]) return () => pick(shown[key - 1]);
    if (key === "0" && multilabel) return () => choose([]);
    if (key === "0" && canStopHere()) return () => choose([path]);
    if (path && ["ArrowLeft", "Backspace"].includes(key)) return goUp;
    return null;
  }

  /** Whether the key was one of its own. Any other character goes to the search. */
  function onKey(event) {
    const command = commandFor(event);
    if (command) command();
    else if (canType && /^\S$/.test(event.key)) search.focus();
    return Boolean(command);
  }

  draw();
  return {
    element,
    onKey,
    draw,
    add,
    isTyping: () => Boolean(search.value),
    path: () => path,
  };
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
