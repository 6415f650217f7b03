// What the other scripts share. A page can be replaced without a reload, so every listener is on the document.
const PATIENCE_MS = 8000;

// Waits until a page that was just shown has been painted. A request would compete with that for the processor.
export const painted = () => new Promise((wake) => setTimeout(wake, 50));
export const byId = (id) => document.getElementById(id);
export const all = (selector, root = document) => [...root.querySelectorAll(selector)];
export const whenShown = (act) => document.addEventListener("shown", act);
export const isAtWork = () => !!document.querySelector(".typed, dialog[open], :is(input, textarea):focus");

export function on(type, selector, act) {
  const listener = (event) => {
    const element = event.target.closest?.(selector);
    if (element) act(element, event);
  };
  document.addEventListener(type, listener, true);
}

// Lays a page out once and takes it away unpainted, so that the browser has measured its words when it is shown.
export function rehearse({ title, body }) {
  document.documentElement.append(body);
  body.getBoundingClientRect();
  body.remove();
  return { title, body };
}

export function show(page) {
  scrollTo(0, 0); // first, or the new page would be laid out twice
  document.title = page.title;
  document.body = page.body;
  document.querySelector("noscript").remove();
  document.querySelector("[autofocus]:not(dialog *)")?.focus();
  document.dispatchEvent(new Event("shown"));
}

// Never throws. A request that fails has the status 503, and the page says so.
export async function request(address, body, options) {
  let status = 503;
  let text = "";
  try {
    const response = await fetch(address, { method: body ? "POST" : "GET", body, headers: { "X-Background": "1" }, ...options });
    text = await response.text();
    status = response.status;
  } catch {}
  byId("lost").hidden = status < 500;
  byId("signed-out").hidden = status !== 401;
  return { status, text, page: () => new DOMParser().parseFromString(text, "text/html") };
}

// A browser lets only 64 kB of requests outlive their page.
export const isSmall = (body) => body?.toString().length < 30_000;

// A request that the page makes by itself. It fails if it hangs, and a small one outlives the page.
export const ask = (address, body) =>
  request(address, body, { signal: AbortSignal.timeout(PATIENCE_MS), keepalive: isSmall(body) });

let toastTimer;

// An offer to undo stays beside the new words.
export function toast(words) {
  const box = byId("toast");
  if (words) {
    all(box.querySelector("button") ? "b" : "*", box).forEach((old) => old.remove());
    box.append(Object.assign(document.createElement("b"), { textContent: words }));
  }
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => box.replaceChildren(), box.querySelector("button") ? 15_000 : 5000);
}
