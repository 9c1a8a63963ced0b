// The list of facts and passages, by subject. New ones come first.

import { edit } from "./editor.js";
import { act } from "./requests.js";
import { byId, element } from "./web/chat.js";

const STATUSES = { new: "New", changed: "Changed", removed: "Removed", written: "Written", weak: "Did not take" };
const PAGE = 200; // facts
const SHORT_CUE = 28; // characters; a longer one gets a line of its own

const onlyWeak = byId("only-weak").firstChild;
let facts = [];
let limit = PAGE;

function button(label, fact, action) {
  const onclick = (event) => event.detail < 2 && action(); // a double click's second half would hit the next fact
  const ariaLabel = `${label} ${fact.subject}, ${fact.cue}`;
  return element("button", { type: "button", className: "quiet", ariaLabel, onclick }, label);
}

/** A passage's text starts with a line of its headings, of which the list shows the last above it. */
function withoutHeadings({ is_passage, subject, answer }) {
  const [first, ...rest] = answer.split("\n");
  return is_passage && rest.length && first.endsWith(subject) ? rest.join("\n") : answer;
}

function row(fact) {
  const actions =
    fact.status === "removed"
      ? [button("Restore", fact, () => act("facts/restore", { id: fact.id }))]
      : [button("Edit", fact, () => edit(fact)), button("Remove", fact, () => act("facts/remove", { id: fact.id }))];
  return element(
    "li",
    { className: `fact ${fact.status} ${fact.is_passage ? "whole" : fact.cue.length > SHORT_CUE ? "wordy" : ""}` },
    !fact.is_passage && element("span", { className: "cue", dir: "auto" }, fact.cue),
    element("span", { className: "answer", dir: "auto" }, withoutHeadings(fact)),
    element("span", { className: "status" }, STATUSES[fact.status]),
    element("span", { className: "actions" }, ...actions),
    fact.status === "new" &&
      fact.passage &&
      element("q", { className: "below passage faint", title: fact.passage, dir: "auto" }, fact.passage),
    fact.cause && element("span", { className: "below cause" }, fact.cause),
  );
}

function matching() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  return facts.filter((fact) => {
    const text = [fact.subject, fact.cue, fact.answer, fact.source, STATUSES[fact.status]].join(" ").toLowerCase();
    return words.every((word) => text.includes(word)) && (!onlyWeak.checked || fact.status === "weak");
  });
}

/** Draws the list anew. A button that had the focus passes it to its successor. */
function draw() {
  const list = byId("facts");
  const place = [...list.querySelectorAll("button")].indexOf(document.activeElement);
  const found = matching();
  const subjects = Map.groupBy(found.slice(0, limit), (fact) => fact.subject);
  list.replaceChildren(
    ...[...subjects].map(([subject, group]) =>
      element("section", {}, element("h3", { dir: "auto" }, subject), element("ul", {}, ...group.map(row))),
    ),
  );
  const buttons = [...list.querySelectorAll("button")];
  if (place >= 0) (buttons[place] ?? buttons.at(-1) ?? byId("add")).focus();
  byId("no-match").hidden = found.length > 0 || !facts.length;
  Object.assign(byId("more"), { hidden: found.length <= limit, textContent: `Show more (${found.length - limit} left)` });
}

export function showFacts(listed) {
  facts = listed.toSorted((a, b) => (b.status === "new") - (a.status === "new"));
  const weak = facts.filter((fact) => fact.status === "weak").length;
  byId("only-weak").hidden = !weak;
  byId("only-weak").lastChild.textContent = `Did not take (${weak})`;
  onlyWeak.checked &&= weak > 0;
  byId("welcome").hidden = facts.length > 0;
  byId("finding").hidden = !facts.length;
  if (byId("editor").open) byId("editor").addEventListener("close", draw, { once: true });
  else draw();
}

byId("add").addEventListener("click", () => edit());
byId("search").addEventListener("input", draw);
onlyWeak.addEventListener("change", draw);
byId("more").addEventListener("click", () => {
  limit += PAGE;
  draw();
});
