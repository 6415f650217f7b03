// Tells the desk that this task is open here, until the page is left.
import { ask } from "./background.js";

const form = document.getElementById("presence");
const BEAT_MS = 10_000;

if (form) {
  const say = (leaving) => ask(form.action, new URLSearchParams({ csrf: form.csrf.value, leaving: leaving ? "1" : "" }));
  // A hidden tab goes on for a while, since its owner may only be pasting the reply into the help desk.
  let shownAt = Date.now();
  const beat = () => {
    if (!document.hidden) shownAt = Date.now();
    if (Date.now() - shownAt < 5 * 60_000) say(false);
  };
  beat();
  setInterval(beat, BEAT_MS);
  addEventListener("pagehide", () => say(true));
}
