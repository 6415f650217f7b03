"""How the constants that blend words with meaning were chosen: on GNOME's help, for which no figure is reported.

python -m benchmarks.search_tuning PAGES    PAGES is usr/share/help/C/gnome-help of Debian's gnome-user-docs
"""

import random
import re
import sys
from functools import cache
from itertools import product
from pathlib import Path
from statistics import mean
from unittest.mock import patch

from benchmarks.search_quality import BY_MEANING, CACHE, ndcg, searcher, support_questions
from inbounds_server.search import ranking
from inbounds_server.search.embeddings import Encoder


def write_pages(mallard, folder):
    """Returns two kinds of query that the pages themselves label: links' words, and words from one sentence."""
    folder.mkdir(parents=True, exist_ok=True)
    links, recalled, rng = {}, [], random.Random(1)
    for path in sorted(mallard.glob("*.page")):
        xml = path.read_text("utf-8")
        about = re.sub(r"<.*?>", "", "".join(re.findall(r"(?s)<desc>(.*?)</desc>", xml)[:1]))
        body = re.sub(r"(?s)<(info|comment)>.*?</\1>", "", xml)
        for target, words in re.findall(r'<link xref="([\w-]+)[^>]*>([\w\s]+ \w+)</link>', body):
            links.setdefault(" ".join(words.lower().split()), set()).add(f"{target}.html")
        sentences = [words for text in re.findall(r"<p>([^<.]+)\.", body) if len(words := text.split()) > 12]
        if sentences:
            recalled.append((" ".join(rng.sample(rng.choice(sentences), 8)), {f"{path.stem}.html"}))
        html = re.sub(r"(</?)title>", r"\1h2>", re.sub(r"(</?)title>", r"\1h1>", body, count=2))
        (folder / f"{path.stem}.html").write_text(f'<meta name=description content="{about}">{html}', "utf-8")
    return sorted(links.items())[::2], recalled[::3]


def main(mallard):
    sets = [support_questions("gnome"), *write_pages(mallard, CACHE / "gnome-pages")]
    print("words' weight, headings' share: nDCG@10 of questions, link texts and recalled words; their mean")
    with (
        searcher(CACHE / "gnome-pages", BY_MEANING, CACHE / "gnome") as rank,
        patch.object(Encoder, "encode", cache(Encoder.encode)),
    ):
        for weight, share in product((0, 0.25, 0.5, 0.75, 1, 1.5), (0, 0.3, 0.6)):
            with patch.multiple(ranking, WORDS_WEIGHT=weight, HEADINGS_SHARE=share):
                scores = [ndcg(rank(questions), questions) for questions in sets]
            print(
                f"{weight:<5}{share:<5}", *(f"{score:.3f}" for score in (*scores, mean(scores))), flush=True
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
