// A key presses the element whose data-key it is.
import { sending } from "./forms.js";
import { all } from "./page.js";

// On a layout with no Latin letters, such as Russian, a key goes by where it sits.
function nameOf(event) {
  if (/^[ -~]$/.test(event.key)) return event.key.toLowerCase();
  return event.code.match(/^Key(.)$/)?.[1].toLowerCase();
}

function moveInQueue(step) {
  const rows = all(".row");
  rows[Math.max(0, rows.indexOf(document.activeElement) + step)]?.focus();
}

document.addEventListener("keydown", async (event) => {
  if (event.isComposing || event.keyCode === 229) return; // the key belongs to an input method
  const field = event.target.closest("input:not([type=checkbox]), select, textarea:not([readonly])");
  const command = event.ctrlKey || event.metaKey;
  if (field?.checkVisibility()) { // a dialog's field keeps the focus for a moment after it closes
    if (event.key === "Escape" && !field.closest("dialog")) field.blur();
    if (event.key === "Enter" && (command || ("enterSends" in field.dataset && !event.shiftKey))) {
      event.preventDefault();
      if (!event.repeat) field.closest("dialog, form").querySelector("[data-default]:not(dialog:not([open]) *)")?.click();
    }
    return;
  }
  if (command || event.altKey || document.querySelector("dialog[open]")) return;
  const name = nameOf(event);
  const find = () => all("[data-key]").find((element) => element.dataset.key === name);
  if (!find() && sending) await sending; // Undo comes with the desk's answer
  const target = find();
  if (target) {
    event.preventDefault();
    if (event.repeat) return; // a key held down must not accept one draft after another
    if (target.matches("input")) target.select();
    else if (target.matches("textarea")) target.focus();
    else target.click();
  } else if (name === "j" || name === "k") {
    moveInQueue(name === "j" ? 1 : -1);
  } else if (name === "x") {
    document.querySelector(".row:focus")?.previousElementSibling?.click();
  }
});
