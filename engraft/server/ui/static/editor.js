// The dialog that adds a fact or corrects one. What is typed in it outlives a reload.

import { post } from "./requests.js";
import { byId } from "./web/chat.js";

const TEXTS = ["subject", "relation", "answer", "question", "statement", "prompt"];
const LISTS = ["sentences", "aliases"];

const dialog = byId("editor");
const form = dialog.querySelector("form");
let editing = {};

function typed() {
  const lines = (name) => form.elements[name].value.split("\n").filter((line) => line.trim());
  return Object.fromEntries([
    ...TEXTS.map((name) => [name, form.elements[name].value]),
    ...LISTS.map((name) => [name, lines(name)]),
  ]);
}

/** Opens the dialog on a fact, or on nothing for a new one. */
export function edit(fact = {}) {
  editing = fact;
  for (const name of TEXTS) form.elements[name].value = fact[name] ?? "";
  for (const name of LISTS) form.elements[name].value = (fact[name] ?? []).join("\n");
  byId("editor-title").textContent = fact.id ? "Edit the fact" : "Add a fact";
  byId("editor-error").textContent = "";
  Object.assign(byId("editor-cause"), { hidden: !fact.cause, textContent: `It did not take. ${fact.cause}` });
  const quote = byId("editor-passage");
  quote.hidden = !fact.passage && !fact.source;
  quote.firstChild.textContent = fact.passage ?? "";
  quote.lastChild.textContent = fact.source ?? "";
  form.querySelector("details").open = Boolean(fact.id && (fact.cause || !fact.relation));
  dialog.showModal();
  form.elements[fact.id ? "answer" : "subject"].select();
  form.elements[fact.id ? "answer" : "subject"].focus();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  try {
    await post("facts/save", { id: editing.id, ...typed() });
    dialog.close();
  } catch (error) {
    byId("editor-error").textContent = error.message;
  }
});
form.addEventListener("input", () => sessionStorage.setItem("editing", JSON.stringify({ ...editing, ...typed() })));
dialog.addEventListener("close", () => sessionStorage.removeItem("editing"));
byId("editor-cancel").addEventListener("click", () => dialog.close());

if (sessionStorage.getItem("editing")) edit(JSON.parse(sessionStorage.getItem("editing")));
