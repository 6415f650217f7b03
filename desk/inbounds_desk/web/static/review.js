// Editing the reply. The desk keeps the edit. The tab holds only what the desk has not confirmed yet, so that
// a lost login or a failed request loses nothing, and it gives that to nobody but the person who typed it.
import { ask } from "./background.js";

const SAVE_MS = 400;
const READING_MS = 1200;
const form = document.getElementById("review");
const arrival = document.getElementById("toast").dataset;
const person = document.body.dataset.person;
const keyOf = (task) => JSON.stringify([person, task]);

for (const key of Object.keys(sessionStorage)) {
  const isOthers = person && !key.startsWith(`[${JSON.stringify(person)},`);
  if (isOthers || key === keyOf(arrival.settles)) sessionStorage.removeItem(key);
}

if (form) {
  const { reply, reason, seen, csrf } = form.elements;
  const key = keyOf(form.dataset.task);
  const typed = () => JSON.stringify({ reply: reply.value, reason: reason.value, seen: seen.value });
  const say = (words) => (document.getElementById("saved").textContent = words);
  let timer;
  let saving = Promise.resolve();

  // One at a time, so that an earlier text cannot land on a later one.
  function save() {
    saving = saving.then(async () => {
      const unsaved = sessionStorage.getItem(key);
      if (unsaved === null) return;
      const { status } = await ask(form.dataset.savesTo, new URLSearchParams({ csrf: csrf.value, ...JSON.parse(unsaved) }));
      if (status !== 204) say("Not saved: it is only in this tab");
      else if (sessionStorage.getItem(key) === unsaved) {
        sessionStorage.removeItem(key);
        say("Saved");
      }
    });
    return saving;
  }

  function restore(unsaved) {
    if (unsaved.seen !== seen.value) {
      // A colleague has judged it since. Their text stands, and the desk sets this one aside.
      return save().then(() => sessionStorage.getItem(key) === null && location.reload());
    }
    if (unsaved.reply !== reply.value) form.classList.add("editing", "edited");
    reply.value = unsaved.reply;
    reason.value = unsaved.reason;
    save();
  }

  if ("settled" in form.dataset) sessionStorage.removeItem(key);
  if (sessionStorage.getItem(key)) restore(JSON.parse(sessionStorage.getItem(key)));

  form.addEventListener("input", (event) => {
    form.classList.add("typed");
    if (event.target === reply) form.classList.add("edited");
    sessionStorage.setItem(key, typed());
    say("Saving…");
    clearTimeout(timer);
    timer = setTimeout(save, SAVE_MS);
  });
  addEventListener("pagehide", () => timer && save());

  const shownAt = performance.now();
  form.addEventListener("submit", (event) => {
    // The second of two quick presses was meant for the task before.
    if (arrival.kind === "judged" && event.submitter?.value === "accepted" && performance.now() - shownAt < READING_MS) {
      return event.preventDefault();
    }
    timer = clearTimeout(timer);
  });

  form.querySelector("[data-edits]")?.addEventListener("click", () => {
    form.classList.add("editing");
    reply.focus();
  });
}
