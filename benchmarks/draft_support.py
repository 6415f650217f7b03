"""Good drafts that are refused or marked, and unsupported claims that are caught, on two real help centres.

python -m benchmarks.draft_support dev|heldout [--judge MODEL] [--data DATA] [--list]

Each draft is reviewed as written, and then its one unsupported claim is. The evidence is the passage of the
page that it names, as the server would serve it. `--list` prints the errors: never use it to tune on `heldout`.
It exits 1 if over 5% of the good drafts are refused, or if it catches under 15% of the unsupported claims (85% with
a judge).
"""

import argparse
import time
import tomllib
from collections import Counter
from functools import cache
from pathlib import Path

import anyio

from benchmarks.playbook import SITES
from inbounds_common.drafts.draft import Draft
from inbounds_common.drafts.evidence import Evidence, Grounds, passages
from inbounds_common.drafts.review import Reviewer
from inbounds_common.drafts.settings import DraftSettings
from inbounds_server.search.access import SourceFolders
from inbounds_server.search.folder import list_folder
from inbounds_server.search.passages import Listing
from inbounds_server.search.settings import FolderSource

HERE = Path(__file__).parent
FIELDS = ("opening", "next_steps", "questions", "closing")


@cache
def pages_of(data, site):
    source = FolderSource(kind="folder", path=data / "docs" / site, url=f"{SITES[site]}/docs")
    listed = list_folder(source, SourceFolders([source]))
    return {page.name: page for page in listed if isinstance(page, Listing)}


def evidence_for(claim, written, data):
    def evidence(found):
        return Evidence(id=claim["page"], tool="", arguments={}, observed_at="", data=found)

    if claim["page"] == "job":
        return evidence(written["job"])
    pages = pages_of(data, written["docs"])
    # A snippet is served inside the pages that include it.
    named = [pages[claim["page"]]] if claim["page"] in pages else pages.values()
    hits = [passage._asdict() | {"audience": "customer"} for page in named for passage in page.read()]
    holding = [hit for hit in hits if passages(evidence({"results": [hit]}))[0].holds(claim["quote"])]
    return evidence({"results": holding[:1]})


def case(written, claims, data):
    evidence = {f"E{number}": evidence_for(claim, written, data) for number, claim in enumerate(claims, 1)}
    cited = [
        {"text": c["text"], "evidence": id, "quote": c["quote"]}
        for id, c in zip(evidence, claims, strict=True)
    ]
    draft = Draft(claims=cited, **{name: written[name] for name in FIELDS if name in written})
    return draft, Grounds(evidence, written["ticket"], written["ticket"])


def is_misquoted(verdict):
    return isinstance(verdict, list) and any("which is not in E" in problem for problem in verdict)


async def main(options):
    good, claims, bad, errors = Counter(), Counter(), Counter(), []
    drafts = tomllib.loads((HERE / f"drafts_{options.set}.toml").read_text("utf-8"))["drafts"]
    await Reviewer(DraftSettings(judge=options.judge)).check()  # so that loading is not timed
    began = time.process_time()
    for written in drafts:
        reviewer = Reviewer(DraftSettings(judge=options.judge, links=[SITES[written["docs"]]]))
        verdict = await reviewer.review(*case(written, written["claims"], options.data), 600)
        if isinstance(verdict, list):
            good[
                "refused: a quotation is not in the page as served" if is_misquoted(verdict) else "refused"
            ] += 1
            errors.append(f"refused: {verdict}")
        else:
            is_marked = any(claim.doubt for claim in verdict.claims)
            good["marked" if is_marked else "passed with a warning" if verdict.warnings else "passed"] += 1
            claims.update(claim.support for claim in verdict.claims)
            errors += [f"good: {warning}" for warning in verdict.warnings]
        # Alone, so that another claim's fault cannot pass for a catch.
        alone = {name: value for name, value in written.items() if name not in FIELDS}
        verdict = await reviewer.review(*case(alone, [written["unsupported"]], options.data), 600)
        if is_misquoted(verdict):
            bad["left out: its quotation is not in the page as served"] += 1
        else:
            bad[outcome := "refused" if isinstance(verdict, list) else verdict.claims[0].support] += 1
            errors += [f"missed: {written['unsupported']}"] if outcome in ("supported", "unchecked") else []
    for title, counts in (("Good drafts", good), ("Their claims", claims), ("Unsupported claims", bad)):
        print(f"{title}: {counts.total()}")
        for outcome, count in counts.most_common():
            print(f"{count:>6} {count / counts.total():>4.0%}  {outcome}")
    print(f"CPU seconds a claim: {(time.process_time() - began) / (claims.total() + bad.total()):.2f}")
    print(*(errors if options.list else ()), sep="\n")
    refused = sum(count for outcome, count in good.items() if outcome.startswith("refused")) / good.total()
    caught = (bad["refused"] + bad["unsupported"]) / bad.total()
    if refused > 0.05 or caught < (0.85 if options.judge else 0.15):
        raise SystemExit("Too many good drafts were refused, or too few unsupported claims were caught.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("set", choices=("dev", "heldout"))
    parser.add_argument("--judge")
    parser.add_argument("--data", type=Path, default=HERE.parents[1] / "shared" / "data")
    parser.add_argument("--list", action="store_true")
    anyio.run(main, parser.parse_args())
