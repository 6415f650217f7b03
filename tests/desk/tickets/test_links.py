import pytest

from inbounds_desk.tickets.incoming import restore_links

LINK = "https://app.example/runs/B-7"
ESCAPED = "https%3A%2F%2Fapp.example%2Fruns%2FB-7"


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        (f"https://eur01.safelinks.protection.outlook.com/?url={ESCAPED}&data=05%7C&reserved=0", LINK),
        ("https://urldefense.proofpoint.com/v2/url?u=https-3A__app.example_runs_B-2D7&d=Dw", LINK),
        (f"https://urldefense.com/v3/__{LINK}__;!!ab$", LINK),
        (f"https://t.example/go?url={ESCAPED}", f"https://t.example/go?url={ESCAPED} (leads to {LINK})"),
        ("<https://app.example/ru\nns/B-7>", f"<{LINK}>"),
        ("https://app.example/runs/B-\n7", LINK),
        (f"{LINK}\n7 more failed", f"{LINK}\n7 more failed"),
    ],
)
def test_the_id_in_a_wrapped_link_can_be_read(sent, read):
    assert restore_links(f"See {sent}. Thanks") == f"See {read}. Thanks"
