// Behaviour that any page asks for with a data- attribute. Nothing here turns text into markup.
import "./keys.js";
import "./presence.js";
import "./review.js";
import { keepLive } from "./live.js";
import { showTimes } from "./times.js";
import { toast } from "./toast.js";

const each = (selector, act) => document.querySelectorAll(selector).forEach(act);
const on = (selector, type, act) => each(selector, (element) => element.addEventListener(type, () => act(element)));
const byId = (id) => document.getElementById(id);

on("[data-opens]", "click", (button) => {
  const dialog = byId(button.dataset.opens);
  dialog.querySelectorAll("textarea").forEach((field) => (field.disabled = false));
  dialog.showModal();
});
each("[data-opens-itself]", (dialog) => dialog.showModal());
on("[data-closes]", "click", (button) => button.closest("dialog").close());
on("dialog", "close", (dialog) => dialog.querySelectorAll("textarea").forEach((field) => (field.disabled = !dialog.open)));

on("[data-fills]", "click", (button) => {
  const field = byId(button.dataset.fills);
  field.value = `${field.value.trim()} ${button.textContent}. `.trimStart();
  field.dispatchEvent(new Event("input", { bubbles: true }));
  field.focus();
});

on("[data-copies]", "click", async (button) => {
  try {
    await navigator.clipboard.writeText(byId(button.dataset.copies).value);
    toast("Copied");
  } catch {
    toast("The browser refused to copy. Select the text instead.");
  }
});

on("[data-largest]", "change", (input) => {
  const size = [...input.files].reduce((sum, file) => sum + file.size, 0);
  const largest = Number(input.dataset.largest);
  input.setCustomValidity(size > largest ? `That is over ${largest / 1e6} MB. \`inbounds run\` reads larger files.` : "");
  input.reportValidity();
});

on("[data-sends-on-change]", "change", (field) => field.closest("form").requestSubmit());
on("[data-signs-out]", "submit", () => sessionStorage.clear());
each("[data-sends-itself]", (form) => form.submit());

// A selection holds only the side where it began, so that copying the reply takes no evidence with it.
each(".draft", (draft) =>
  draft.addEventListener("pointerdown", (event) => draft.classList.toggle("quoting", !!event.target.closest(".margin"))),
);

showTimes();
keepLive(showTimes);
