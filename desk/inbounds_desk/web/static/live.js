// Keeps the page up to date, and tells colleagues that its task is open here. It never changes the reply.
import { sending } from "./forms.js";
import { all, ask, byId, isAtWork, painted, show, whenShown } from "./page.js";
import { showTimes } from "./times.js";

const BUSY_MS = 1000;
const IDLE_MS = 3000;
const PRESENCE_MS = 10_000;
const AWAY_MS = 5 * 60_000;

// A swap would undo what the reader has opened, ticked or focused, so those are carried over.
function swap(part, fresh) {
  const details = all("details", fresh);
  all("details", part).forEach((old, place) => old.open && details[place]?.setAttribute("open", ""));
  if (part.isEqualNode(fresh)) return;
  const focusable = (root) => all("a, summary, button, input", root);
  const [focused, ticked] = [document.activeElement, all(":checked", part)];
  const place = focusable(part).indexOf(focused);
  part.replaceWith(fresh);
  for (const { id } of ticked) if (byId(id)) byId(id).checked = true;
  if (place >= 0) (byId(focused.id) ?? focusable(fresh)[place])?.focus({ preventScroll: true });
}

async function refresh() {
  if (document.hidden || !document.querySelector("[data-live]")) return;
  const { body } = document;
  const address = new URL(body.dataset.address, location);
  for (const field of all("[data-version]")) address.searchParams.set(field.name, field.value);
  const answer = await ask(address);
  if (answer.status >= 500 || sending || body !== document.body) return;
  if (answer.status !== 200) return isAtWork() || location.replace(body.dataset.address); // signed out, or purged
  const page = answer.page();
  const stageOf = (root) => root.querySelector("[data-stage]")?.dataset.stage;
  if (stageOf(page) !== stageOf(body)) return isAtWork() || show(page);
  showTimes(page);
  for (const part of all("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (fresh) swap(part, fresh);
  }
}

(async () => {
  for (;;) {
    await new Promise((wake) => setTimeout(wake, document.querySelector("[data-busy]") ? BUSY_MS : IDLE_MS));
    await refresh();
  }
})();
document.addEventListener("visibilitychange", refresh); // someone back from the help desk sees at once what changed

let present; // the form that names the task which the desk knows to be open here
let seenAt = Date.now();

function announce(form) {
  const say = (it, leaving) => it && ask(it.action, new URLSearchParams({ csrf: it.csrf.value, leaving }));
  if (present?.action !== form?.action) say(present, "1");
  say((present = form), "");
}

whenShown(() => painted().then(() => announce(byId("presence"))));
addEventListener("pagehide", () => announce(null));
// A hidden tab goes on for a while, since its owner may only be pasting the reply into the help desk.
setInterval(() => {
  if (!document.hidden) seenAt = Date.now();
  if (Date.now() - seenAt < AWAY_MS) announce(byId("presence"));
}, PRESENCE_MS);
