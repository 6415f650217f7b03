// Fetches the page again, and swaps in the [data-live] parts that changed.
import { ask } from "./background.js";

const BUSY_MS = 1000;
const IDLE_MS = 3000;

// A swap would undo what the reader has opened or focused, so both are carried over.
function swap(part, fresh) {
  const details = fresh.querySelectorAll("details");
  part.querySelectorAll("details").forEach((old, place) => old.open && details[place]?.setAttribute("open", ""));
  if (part.isEqualNode(fresh)) return;
  const focusable = (root) => [...root.querySelectorAll("a, summary, button")];
  const focused = document.activeElement;
  const place = focusable(part).indexOf(focused);
  part.replaceWith(fresh);
  if (place >= 0) (document.getElementById(focused.id) ?? focusable(fresh)[place])?.focus({ preventScroll: true });
}

const revisionOf = (page) => page.querySelector("[data-revision]")?.dataset.revision;
const shownRevision = revisionOf(document);
const isAtWork = () => document.querySelector(".review.typed, .review.editing, dialog[open]");

async function refresh(prepare) {
  const { status, text } = await ask(location.href);
  if (status >= 500) return;
  if (status !== 200) return location.replace(location.pathname + location.search); // signed out, or purged
  const page = new DOMParser().parseFromString(text, "text/html");
  // The task has ended, or a colleague has judged it. Someone who is typing gets only the news.
  if (revisionOf(page) !== shownRevision && !isAtWork()) return location.reload();
  prepare(page);
  for (const part of document.querySelectorAll("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh?.hasAttribute("data-live")) swap(part, fresh);
  }
}

export async function keepLive(prepare) {
  while (document.querySelector("[data-live]")) {
    await new Promise((wake) => setTimeout(wake, document.querySelector("[data-busy]") ? BUSY_MS : IDLE_MS));
    if (!document.hidden) await refresh(prepare);
  }
}
