// Sends forms without leaving the page, so that what was typed stays there until the desk has it.
import { forget } from "./kept.js";
import { ask, byId, isAtWork, isSmall, on, painted, rehearse, request, show, toast, whenShown } from "./page.js";
import { forgetEdit, save } from "./reply.js";
import { showTimes } from "./times.js";

const READING_MS = 700;
export let sending = null;
let nextPage; // fetched ahead, so that a verdict can show it at once
let judgedAt = -Infinity; // when the last verdict was given

whenShown(async () => {
  nextPage = null;
  const [{ body }, next] = [document, byId("review")?.dataset.next];
  const answer = next && (await ask(next));
  if (answer?.status !== 200 || body !== document.body) return;
  const page = answer.page();
  const review = page.getElementById("review");
  review?.removeAttribute("data-next"); // the verdict will change what follows
  showTimes(page);
  nextPage = review && rehearse(page); // an unfinished task would be out of date by then
});

// Resolves to whether the desk took the form.
async function send(form, button) {
  const [before, review, fields] = [document.body, byId("review"), new FormData(form, button)];
  const isVerdict = form === review && fields.has("verdict");
  const ahead = isVerdict && !byId("conflict").textContent && nextPage;
  if (isVerdict) judgedAt = performance.now();
  if (ahead) show(ahead);

  // A verdict looks given already, so it must go out even if the tab is closed now.
  const left = new Promise((wake) => addEventListener("pagehide", wake, { once: true }));
  const first = await Promise.race([left, Promise.resolve(ahead && painted()).then(() => save(review))]);
  const address = button?.getAttribute("formaction") ?? form.action;
  const body = form.enctype === "multipart/form-data" ? fields : new URLSearchParams(fields);
  const answer = await request(address, body, { keepalive: isVerdict && first?.type === "pagehide" && isSmall(body) });
  const isStored = answer.status === 200;
  const hasTypedOn = form === review && form.reply.value !== fields.get("reply");
  if (form === review && !hasTypedOn && (isStored || answer.status === 422)) forgetEdit(form);
  if (isStored && !hasTypedOn && (isVerdict || form !== review)) [...form.elements].forEach(forget);

  const page = answer.page();
  const staysAhead = ahead && isAtWork(); // they have begun on the next task
  if (staysAhead && isStored) {
    byId("toast").replaceWith(page.getElementById("toast"));
    toast();
  } else if (staysAhead) {
    Object.assign(byId("unsent"), { hidden: false, href: before.dataset.address });
  } else if (answer.status < 500 && page.getElementById("toast")) {
    show(page);
  } else {
    before.querySelector("#signed-out").hidden = answer.status !== 401;
    if (ahead) document.body = before;
    before.querySelector("dialog[open]")?.close();
    return toast("It was not stored. What you typed is still here.");
  }
  history.pushState(null, "", document.body.dataset.address);
  return isStored;
}

on("submit", "[data-person]:not([data-person='']) form[method=post]:not([data-signs-out])", (form, event) => {
  event.preventDefault();
  // The second of two quick presses was meant for the task before.
  if (event.submitter?.value === "accepted" && performance.now() - judgedAt < READING_MS) {
    return toast("Not accepted: it has only just opened. Press again.");
  }
  if (sending) return toast("Still sending…");
  sending = send(form, event.submitter).finally(() => (sending = null));
});

// Nobody leaves before the answer, which may be a question.
on("click", "a[href]:not([target])", async (link, event) => {
  if (!sending) return;
  event.preventDefault();
  if (await sending) location.assign(link.href);
});

addEventListener("popstate", () => location.reload());
