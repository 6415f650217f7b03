// The tab keeps what was typed until the desk has it, so that a reload or a new sign-in loses nothing.
// It gives that back only to the person who typed it.
import { all, on, whenShown } from "./page.js";

const prefix = () => `${JSON.stringify(document.body.dataset.person)} `;
const keyOf = (field) => `${prefix()}${field.form.dataset.keeps} ${field.id || field.name}`;
const property = (field) => (field.type === "checkbox" ? "checked" : "value");

export const isKept = (field) => keyOf(field) in sessionStorage;
export const forget = (field) => sessionStorage.removeItem(keyOf(field));

export function keep(field) {
  try {
    sessionStorage.setItem(keyOf(field), JSON.stringify(field[property(field)]));
  } catch {} // too long for the tab's storage, and still on the page
}

on("input", "[data-keeps] :is(input, select, textarea):not([type=file])", (field) => {
  field.form.classList.add("typed");
  keep(field);
});
on("submit", "[data-signs-out]", () => sessionStorage.clear());

whenShown(() => {
  if (!document.body.dataset.person) return;
  for (const key of Object.keys(sessionStorage)) if (!key.startsWith(prefix())) sessionStorage.removeItem(key);
  for (const field of all("[data-keeps] :is(input, select, textarea)").filter(isKept)) {
    field[property(field)] = JSON.parse(sessionStorage.getItem(keyOf(field)));
  }
});
