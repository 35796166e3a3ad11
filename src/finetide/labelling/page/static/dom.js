// Elements and dialogs. Strings only ever become text nodes, so users' text stays text.

export const $ = (selector, within = document) => within.querySelector(selector);

/** Makes an element from its tag and classes, such as "p.hint". Falsy children are left out. */
export function h(description, properties = {}, ...children) {
  const [tag, ...classes] = description.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(properties)) {
    const isAttribute = name.includes("-") || ["list", "sandbox"].includes(name);
    if (isAttribute) element.setAttribute(name, value);
    else element[name] = value;
  }
  return fill(element, ...children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
  return element;
}

export const button = (text, onclick, kind = "plain") =>
  h(`button.${kind}`, { type: "button", onclick }, text);

export const number = (count) => count.toLocaleString("en");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const inWords = (labels) => labels.join(", ") || "none";
export const hint = (...words) => h("p.hint", {}, ...words);
export const kbd = (key) => h("kbd", {}, key);
export const empty = (...words) => h("p.empty", {}, ...words);

export const field = (title, properties) => h("label.field", {}, title, h("input", properties));

const UNSEEN_MS = 350; // longer than a double press, and shorter than it takes to read and decide
let unseenTimer = null;

/** Says that something new has just taken the place of what was answered. */
export function justChanged() {
  clearTimeout(unseenTimer);
  $("main").ariaBusy = "true";
  unseenTimer = setTimeout(() => {
    $("main").ariaBusy = null;
  }, UNSEEN_MS);
}

/** Whether a press comes too soon to be meant for what shows now. */
export const isUnseen = () => Boolean($("main").ariaBusy);

let lastDialog = Promise.resolve();

/** Resolves to the fields' values, or to null if the person says no. One shows at a time. */
export function ask(question, { yes = "Yes", no = "Cancel", fields = [] } = {}) {
  const dialog = $("dialog");
  const show = (resolve) => {
    const cancel = button(no, () => dialog.close());
    const confirm = h("button.primary", { value: "yes" }, yes);
    const actions = h("div.actions", {}, cancel, confirm);
    const form = h("form", { method: "dialog" }, h("p.question", {}, question), fields, actions);

    dialog.returnValue = "";
    dialog.onclose = () => {
      resolve(dialog.returnValue ? Object.fromEntries(new FormData(form)) : null);
    };
    fill(dialog, form).showModal();
  };
  lastDialog = lastDialog.then(() => new Promise(show));
  return lastDialog;
}

export const texts = (row) => row.texts.map((text) => h("p.text", { dir: "auto" }, text));

/** A row's texts on one line, as a list shows them. */
export const oneLine = (row) => h("span", { dir: "auto" }, row.texts.join(" | "));

const cell = ([name, value]) =>
  h("div", {}, h("dt", {}, name), h("dd", { dir: "auto" }, value || "–"));

/** The columns that the model reads beside the text. */
export const columns = (row) => h("dl.columns", {}, row.columns.map(cell));

/** A row's other columns. */
export const context = (row) => h("dl.context", {}, Object.entries(row.context).map(cell));

export const tags = (labels) =>
  (labels.length ? labels : ["none"]).map((name) => h("span.tag", {}, name));

export const option = (value, text) => h("option", { value }, text);
