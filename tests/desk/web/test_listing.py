import pytest

from inbounds_client.settings import Profile
from inbounds_client.state import ledger
from inbounds_client.state.state import Setup
from inbounds_client.state.ticket import Attachment, Ticket
from inbounds_common.contract.grants import OperatorInfo
from inbounds_desk.web import listing, reviews, search
from inbounds_desk.web.listing import Place
from inbounds_desk.web.store import migrate_desk, workspaces_of
from tests.support.cli import invoke
from tests.support.firm import make_firm

SETUP = Setup("playbook", "triage", Profile())
ROOT = OperatorInfo(name="root", workspaces=("*",))
ANN = OperatorInfo(name="ann", workspaces=("acme", "initech"))


@pytest.fixture
def db(storage):
    with ledger.open_ledger(storage) as db:
        migrate_desk(db)
        yield db


def add(
    db, body="Help.", workspace="acme", status="done", result="draft", standing=None, candidates=(), **ticket
):
    with db.writing() as tx:
        task = ledger.add(tx, Ticket(body=body, **ticket), workspace, SETUP, status, candidates)
        tx.execute("update tasks set result = ? where id = ?", result if status == "done" else None, task.id)
        if standing:
            tx.insert("desk_verdicts", {"task_id": task.id, "verdict": standing, "reviewer": "ann", "at": 0})
    return task.number


def page(db, person=ROOT, **query):
    search.catch_up(db)
    with db.reading() as tx:
        return listing.list_tasks(tx, person, Place(**query))


def numbers(db, person=ROOT, **query):
    return [line.task.number for line in page(db, person, **query).lines]


@pytest.mark.parametrize("most_counted", [999, 5], ids=["cards first", "tasks first"])
def test_each_view_holds_its_own_tasks_and_only_the_persons(db, monkeypatch, most_counted):
    monkeypatch.setattr(listing, "MOST_COUNTED", most_counted)
    draft, handoff = add(db), add(db, workspace="initech", result="handoff")
    queued, running = add(db, status="queued"), add(db, status="running")
    held = add(db, workspace=None, status="unassigned", candidates=["acme", "initech"])
    accepted, rejected = add(db, standing="accepted"), add(db, standing="rejected")
    foreign = add(db, workspace="globex")
    anyones = add(db, workspace=None, status="unassigned")
    partly_foreign = add(db, workspace=None, status="unassigned", candidates=["acme", "globex"])
    assert {view: numbers(db, ANN, view=view) for view in listing.VIEWS} == {
        "open": [held, running, queued, handoff, draft],
        "drafts": [draft],
        "handoffs": [handoff],
        "running": [running, queued],
        "unassigned": [held],
        "accepted": [accepted],
        "rejected": [rejected],
        "dismissed": [],
        "all": [rejected, accepted, held, running, queued, handoff, draft],
    }
    assert page(db, ANN).counts == {"open": 5, "drafts": 1, "handoffs": 1, "running": 2, "unassigned": 1}
    assert numbers(db)[:3] == [partly_foreign, anyones, foreign]
    assert numbers(db, ANN, workspace="initech") == [handoff]
    assert numbers(db, OperatorInfo(name="nobody", workspaces=())) == []
    with db.reading() as tx:
        assert workspaces_of(tx, ROOT) == ["acme", "globex", "initech"]
        assert workspaces_of(tx, ANN) == ["acme", "initech"]
        assert listing.neighbours(tx, ANN, ledger.find(tx, str(accepted)), Place()) == (None, held, held)


@pytest.mark.parametrize("rare", [1000, 0], ids=["through the index", "through the cards"])
def test_search_finds_what_people_type(db, monkeypatch, rare):
    monkeypatch.setattr(search, "RARE", rare)
    russian = add(db, "Отчёт не выгружается.", subject="Не работает ЭКСПОРТ")
    chinese = add(db, "我的导出任务Ｊ-91失败了")
    odd = add(db, '100% of a_b, "quoted"!\0 EXPORT_ROLE_REQUIRED', reference="50020")
    long = add(db, "start " + "filler " * 2000 + "buried treasure", history="An earlier zeppelin.")
    signed = add(
        db,
        "Treasure is buried in J-910.",
        attachments=[Attachment(name="a", content=b"x" * 9000)],
        sender_name="Dana O'Neil",
        sender_address="dana@acme.example",
    )
    found = {
        "экспорт отчет": [russian],
        "выгруж": [russian],
        "导出 j-91": [chinese],
        "务": [chinese],
        "出导": [],
        "экспорт 导出": [],
        "%": [],
        "quoted?": [odd],
        "role_required": [odd],
        "#50020": [odd],
        "5002": [],
        "buried treasure": [signed, long],
        '"buried treasure"': [long],
        "«Buried, treasure»": [long],
        '"buried treas"': [],
        '"buried': [signed, long],
        "zeppelin": [long],
        "DANA@acme.example": [signed],
        "o’neil": [signed],
        f"t-{chinese}": [chinese],
        f"T{chinese}": [chinese],
        "' or 1=1 --": [],
        " ".join("abcdefghijklmnopqrstuvwxyz"): [],
    }
    assert {typed: numbers(db, search=typed) for typed in found} == found


def test_words_that_join_a_waiting_ticket_are_found_once_it_has_started(db):
    number = add(db, "First.", status="queued")
    assert numbers(db, search="first") == [number]
    with db.writing() as tx:
        tx.execute("update tickets set ticket = ?", Ticket(body="First. Second.").model_dump_json())
        tx.execute("update tasks set status = 'running'")
    assert numbers(db, search="second") == [number]


def test_paging_goes_both_ways_and_new_tasks_shift_nothing(db, monkeypatch):
    monkeypatch.setattr(listing, "PAGE", 2)
    monkeypatch.setattr(listing, "MOST_COUNTED", 3)
    monkeypatch.setattr(search, "_BATCH_CHARACTERS", 500)
    for _ in range(5):
        add(db)

    def seen(**query):
        found = page(db, **query)
        return [line.task.number for line in found.lines], found.newer, found.older

    assert seen() == ([5, 4], None, 4)
    add(db)
    assert seen(before=4) == ([3, 2], 3, 2)
    assert seen(before=2) == ([1], 1, None)
    assert seen(after=1) == ([3, 2], 3, 2)
    assert seen(after=4) == ([6, 5], None, 5)
    assert seen(oldest_first=True) == ([1, 2], 2, None)
    assert seen(oldest_first=True, after=2) == ([3, 4], 4, 3)
    assert page(db).counts["open"] == 4
    # Coming back from a task that Next led to, on another page.
    assert seen(row=5)[0] == [6, 5]
    assert seen(row=3)[0] == [3, 2]
    assert seen(oldest_first=True, row=4)[0] == [4, 5]


def test_a_task_whose_number_was_committed_late_is_listed(db):
    late, other = add(db), add(db)
    search.catch_up(db)
    with db.writing() as tx:
        tx.execute("delete from desk_cards where number = ?", late)
    assert numbers(db) == [other, late]


def test_purge_leaves_no_byte_of_a_tasks_card_terms_edits_or_presence(tmp_path, storage):
    firm = make_firm(tmp_path, storage=storage)
    with ledger.open_ledger(firm.config.storage) as db:
        migrate_desk(db)
        for number in range(40):
            workspace = ("acme", "globex")[number % 2]
            words = " ".join(f"W{n}{workspace}SECRET{number}" for n in range(40))
            add(db, words, workspace, standing="accepted", sender_name=f"{workspace}secret")
            with db.writing() as tx:
                task = ledger.find(tx, str(number + 1))
                reviews.put_in_box(tx, reviews.review_of(tx, task, "ann"), f"{workspace}secret reply")
                reviews.arrive(tx, task, "ann")
        search.catch_up(db)
        invoke("purge", "--workspace", "acme", "--yes", "--config", str(tmp_path))
        with db.reading() as tx:
            for table in ("desk_cards", "desk_verdicts", "desk_edits", "desk_presence"):
                assert len(tx.all(f"select task_id from {table}")) == 20
            assert len(tx.all("select distinct number from desk_terms")) == 20
    if not storage.url:
        stored = b"".join(file.read_bytes() for file in firm.config.storage.path.glob("runtime.db*"))
        assert b"w39globexsecret39" in stored
        assert b"acmesecret" not in stored.lower()


def test_search_ignores_accents_and_counts_what_other_views_hold(db):
    accented, plain = add(db, "Café Łódź, İzmir", standing="accepted"), add(db, "cafe", workspace="initech")
    add(db, "Café Lodz", workspace="globex")
    for typed in ("cafe", "CAFÉ", "cafe\u0301"):
        assert numbers(db, ANN, view="all", search=typed) == [plain, accented]
    missed = page(db, ANN, view="drafts", search="lodz izmir")
    assert (missed.lines, missed.elsewhere, page(db, ANN, search="nowhere").elsewhere) == ([], 1, 0)


@pytest.mark.parametrize("oldest_first", [False, True])
def test_a_page_past_the_end_shows_the_tasks_at_that_end(db, monkeypatch, oldest_first):
    monkeypatch.setattr(listing, "PAGE", 2)
    own = [add(db) for _ in range(3)]
    assert sorted(numbers(db, oldest_first=oldest_first, after=own[-1])) == own[1:]
    assert sorted(numbers(db, oldest_first=oldest_first, before=own[0])) == own[:2]
    assert sorted(numbers(db, oldest_first=oldest_first, row=99)) == own[1:]
