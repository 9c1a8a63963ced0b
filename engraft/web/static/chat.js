// A chat's transcript and the box to type in. Text reaches the page through text nodes alone.

export const byId = (id) => document.getElementById(id);

/** Makes an element. A child is a node or a text; a false one is left out. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

/** The notes that a turn's reply rests on, if any. */
export function sourceList(turn) {
  const items = (turn.sources ?? []).map((item) => element("li", { dir: "auto" }, `[${item.id}] ${item.text}`));
  return items.length > 0 && element("ul", { className: "sources", ariaLabel: "Sources" }, ...items);
}

/**
 * Runs the chat panel. `ask(question)` resolves to false if the question was not taken, and `notes(turn)` gives a node
 * to show under a finished turn. A turn is {question, overlay, base, error}, where `base` is null if it was not asked.
 */
export function chatPanel({ ask, stop, clear, notes = () => null, label = () => "With the overlay" }) {
  const [list, box, send] = ["turns", "message", "send"].map(byId);
  let shown = [];
  let replying = false;

  const reply = (kind, title, text) =>
    element("div", { className: `reply ${kind}` }, element("h3", {}, title), element("p", { dir: "auto" }, text.trim()));

  const turnItem = (turn, busy) =>
    element(
      "li",
      { className: "turn", ariaBusy: String(busy) },
      element("p", { className: "question", dir: "auto" }, turn.question),
      (!turn.error || turn.overlay) &&
        element(
          "div",
          { className: "replies" },
          reply("overlay", label(), turn.overlay),
          turn.base !== null && reply("base", "Base model", turn.base),
        ),
      turn.error && element("p", { className: "error" }, turn.error),
      !busy && notes(turn),
    );

  async function submit() {
    const question = box.value.trim();
    if (!question || replying || send.disabled) return;
    box.value = "";
    if ((await ask(question)) === false) box.value ||= question;
  }

  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    replying ? stop() : submit();
  });
  // A double click's second half would press Stop.
  send.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  box.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  });
  byId("clear").addEventListener("click", () => {
    clear();
    box.focus();
  });

  /** Draws the turns that changed. `isReplying` says that the last is still growing. */
  return function show(turns, isReplying, canAsk = true) {
    const pane = list.parentElement;
    const follows = turns.length !== shown.length || pane.scrollHeight - pane.scrollTop - pane.clientHeight < 60;
    while (list.children.length > turns.length) list.lastChild.remove();
    shown = turns.map((turn, index) => {
      const busy = isReplying && index === turns.length - 1;
      const drawn = JSON.stringify([turn, busy]);
      if (index >= list.children.length) list.append(turnItem(turn, busy));
      else if (drawn !== shown[index]) list.children[index].replaceWith(turnItem(turn, busy));
      return drawn;
    });
    if (replying && !isReplying) byId("spoken").textContent = turns.at(-1)?.error || turns.at(-1)?.overlay || "";
    replying = isReplying;
    send.textContent = replying ? "Stop" : "Send";
    send.disabled = !replying && !canAsk;
    byId("clear").disabled = replying || !turns.length;
    byId("no-turns").hidden = turns.length > 0;
    if (follows) pane.scrollTop = pane.scrollHeight;
  };
}
