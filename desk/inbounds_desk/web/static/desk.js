// The entry point, and small behaviours that any page asks for with a data- attribute.
import "./keys.js";
import "./live.js";
import { all, byId, on, toast, whenShown } from "./page.js";
import { showTimes } from "./times.js";

// A closed dialog's text areas are disabled, so that the form around it neither needs nor sends them.
const enableFields = (dialog, isOpen) => all("textarea", dialog).forEach((field) => (field.disabled = !isOpen));

on("click", "[data-opens]", ({ dataset }) => {
  enableFields(byId(dataset.opens), true);
  byId(dataset.opens).showModal();
});
on("click", "[data-closes]", (button) => button.closest("dialog").close());
on("close", "dialog", (dialog) => enableFields(dialog, dialog.open));

on("click", "[data-fills]", (button) => {
  const field = byId(button.dataset.fills);
  field.value = `${field.value.trim()} ${button.textContent}. `.trimStart();
  field.dispatchEvent(new Event("input", { bubbles: true }));
  field.focus();
});

on("change", "[data-largest]", (input) => {
  const size = [...input.files].reduce((sum, file) => sum + file.size, 0);
  const largest = Number(input.dataset.largest);
  input.setCustomValidity(size > largest ? `That is over ${largest / 1e6} MB. \`inbounds run\` reads larger files.` : "");
  input.reportValidity();
});

on("change", "[data-sends-on-change]", (field) => field.closest("form").requestSubmit());

whenShown(() => {
  showTimes();
  toast();
  all("[data-opens-itself]").forEach((dialog) => dialog.showModal());
  all("[data-sends-itself]").forEach((form) => form.submit());
});

// The address may carry a notice, which should be neither reloaded nor shared.
history.replaceState(null, "", document.body.dataset.address);
document.dispatchEvent(new Event("shown"));
