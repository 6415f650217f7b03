"""From Accept until the next task takes a key, in Chromium on the demo's desk, beside an older checkout.

python -m benchmarks.desk_keys [CHECKOUT]       By default the older one is the release before.

It is timed on an idle machine, and then on one with two other processes spinning for each core.
"""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from statistics import median

from benchmarks.replicas import command_of, older_checkout
from tests.support.browser import chromium, new_page
from tests.support.needs import ROOT

OLDER, ROUNDS = "5934d4d", 9
MOST = 0.15  # of the older time, when busy. It is about a tenth, and a few milliseconds move it
# It notes when A is pressed, then presses E until another task opens its editor. It works across a reload.
STOPWATCH = """
const task = () => document.querySelector("#review")?.action;
addEventListener("keydown", ({ key }) => {
  if (key === "a") window.name = JSON.stringify([Date.now(), task()]);
}, true);
setInterval(() => {
  if (!window.name || !task()) return;
  const [began, judged] = JSON.parse(window.name);
  if (task() === judged) return;
  document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "e", bubbles: true }));
  if (!document.querySelector(".editing")) return;
  [document.documentElement.dataset.took, window.name] = [Date.now() - began, ""];
}, 1);
"""


def open_desk(stack, browser, checkout):
    command = [*command_of(checkout), "demo", "--desk", "--json"]
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, text=True))
    stack.callback(process.terminate)
    printed = ""
    while not printed.rstrip().endswith("}"):
        printed += next(process.stdout)
    desk = json.loads(printed)
    page = stack.enter_context(new_page(browser, base_url=desk["url"]))
    page.add_init_script(STOPWATCH)
    page.goto(desk["link"], wait_until="commit")
    page.locator(".row").first.wait_for()
    return page


def accept_and_undo(page):
    page.goto("/?view=drafts")
    with page.expect_navigation():
        page.locator(".row").filter(has_not_text="Flagged").first.click()
    page.wait_for_timeout(1500)  # as a person reads
    page.keyboard.press("a")
    took = int(page.get_attribute("html[data-took]", "data-took"))
    page.click("#toast button")
    page.get_by_text("Undone", exact=True).wait_for()
    return took


def compare(machine, pages):
    rounds = [list(map(accept_and_undo, pages)) for _ in range(ROUNDS)]
    older, ours = map(median, zip(*rounds, strict=True))
    print(f"{machine}, each round in ms:", *(f"{old}/{new}" for old, new in rounds))
    print(f"  Medians of {ROUNDS}: older {older} ms, ours {ours} ms, or {ours / older:.2f} of the time")
    return ours / older


def main():
    with ExitStack() as stack:
        browser = stack.enter_context(chromium())
        pages = [open_desk(stack, browser, checkout) for checkout in (older_checkout(stack, OLDER), ROOT)]
        compare("Idle", pages)
        for _ in range(2 * os.cpu_count()):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(spinner.kill)
        share = compare("Busy", pages)
    sys.exit(0 if share <= MOST else f"That is over {MOST}.")


if __name__ == "__main__":
    main()
