const box = document.getElementById("toast");
let timer;

function clearSoon() {
  clearTimeout(timer);
  timer = setTimeout(() => box.replaceChildren(), box.querySelector("button") ? 15_000 : 5000);
}

export function toast(text) {
  box.textContent = text;
  clearSoon();
}

// The page may have come with one, or under a form's address. Neither should be reloaded or shared.
clearSoon();
const address = new URL(document.body.dataset.address || location, location);
for (const name of ["judged", "said", "added"]) address.searchParams.delete(name);
history.replaceState(null, "", address);
