// Requests to the server. What they change comes back as an event.

import { byId } from "./web/chat.js";

/** Sends a file as it is, and anything else as JSON. Throws the server's reason if it refuses. */
export async function post(route, body = {}) {
  const content = body instanceof Blob ? { body } : { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } };
  const response = await fetch(`api/${route}`, { method: "POST", ...content }).catch(() => {
    throw new Error(body instanceof Blob ? "It could not be sent. If it is a folder, add the files in it." : "The server does not answer.");
  });
  if (response.ok) return;
  const refusal = await response.json().catch(() => null);
  throw new Error(refusal?.error?.message ?? refusal?.error ?? `The server answered ${response.status}. The terminal says more.`);
}

export function showRefusal(message) {
  byId("refusal").hidden = !message;
  byId("refusal").firstChild.textContent = message;
}

/** Posts, shows a refusal at the top of the page, and tells whether there was none. */
export async function act(route, body) {
  const failure = await post(route, body).catch((error) => error);
  showRefusal(failure?.message ?? "");
  return !failure;
}

byId("refusal").lastChild.addEventListener("click", () => showRefusal(""));
