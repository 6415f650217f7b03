// Editing and copying the reply. Each save names the version that it builds on, and the desk keeps what it displaces.
import { forget, isKept, keep } from "./kept.js";
import { all, ask, byId, on, toast, whenShown } from "./page.js";

const SAVE_MS = 400;
const RETRY_MS = 2000;
let timer;
let saving = Promise.resolve();

const fieldsOf = (form) => new URLSearchParams(new FormData(form));
const editOf = (form) => all("#reply, [data-version]", form);
export const forgetEdit = (form) => editOf(form).forEach(forget);

function saveSoon(form, words, wait) {
  form.querySelector("#saved").textContent = words;
  clearTimeout(timer);
  timer = setTimeout(save, wait, form);
}

// One at a time, so that an earlier text cannot land on a later one.
export function save(form) {
  return (saving = saving.then(async () => {
    if (!form || !isKept(form.reply)) return;
    const sent = form.reply.value;
    const { status, text } = await ask(form.dataset.savesTo, fieldsOf(form));
    if (status !== 200) return saveSoon(form, "Not saved yet: it is only in this tab", RETRY_MS);
    form.querySelector("#conflict").textContent = text;
    if (form.reply.value !== sent) return;
    forgetEdit(form);
    form.querySelector("#saved").textContent = "Saved";
  }));
}

// Shows the flags that the reply still has, and returns the first that is not ticked.
function firstOpenFlag() {
  const bare = (text) => text.replace(/[\s\p{C}]/gu, "");
  for (const flag of all(".flag")) flag.hidden = !bare(byId("reply").value).includes(bare(flag.dataset.sentence));
  const open = document.querySelector(".flag:not([hidden]) :not(:checked)[name]");
  for (const button of all("[data-waits-for-flags]")) button.ariaDisabled = String(!!open);
  return open;
}

// On the window, so that it comes before the button's own listeners.
addEventListener("click", (event) => {
  const open = event.target.closest("[data-waits-for-flags]") && firstOpenFlag();
  if (!open) return;
  event.preventDefault();
  event.stopPropagation();
  open.focus();
  toast("First tick each flag, or edit its sentence.");
}, true);

on("input", "#review", firstOpenFlag);
on("input", "#reply", ({ form }) => {
  form.classList.add("edited");
  editOf(form).forEach(keep);
  saveSoon(form, "Saving…", SAVE_MS);
});
on("focusout", "#reply", ({ form }) => save(form));
addEventListener("pagehide", () => save(byId("review")));

on("click", "[data-edits]", ({ form }) => {
  form.classList.add("editing", "typed");
  form.reply.focus();
});

// `forms` maps each media type to its text, or to a promise of it.
async function copy(what, forms) {
  const blobs = Object.entries(forms).map(([type, text]) => [type, Promise.resolve(text).then((it) => new Blob([it], { type }))]);
  try {
    await navigator.clipboard.write([new ClipboardItem(Object.fromEntries(blobs))]);
    toast(`Copied ${what}`);
  } catch {
    toast("Nothing was copied. Try again, or select the text.");
  }
}

on("click", "[data-copies]", ({ dataset }) => copy(dataset.what, { "text/plain": byId(dataset.copies).value }));

// The desk checks the flags, and turns the Markdown into both forms.
on("click", "[data-copies-reply]", ({ form, dataset }) => {
  if (!form.reply.value.trim()) return toast("There is no reply to copy.");
  const reply = ask(dataset.copiesReply, fieldsOf(form)).then(({ text }) => JSON.parse(text));
  copy("the reply", { "text/plain": reply.then((it) => it.plain), "text/html": reply.then((it) => it.html) });
});

// A selection holds only the side where it began, so that copying the reply takes no evidence with it.
on("pointerdown", ".draft", (draft, event) => draft.classList.toggle("quoting", !!event.target.closest(".margin")));

whenShown(() => {
  const form = byId("review");
  if (!form) return;
  if (isKept(form.reply)) {
    if (form.reply.value !== form.reply.defaultValue) form.classList.add("editing", "edited", "typed");
    save(form);
  }
  firstOpenFlag();
});
