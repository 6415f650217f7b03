"""The Python example against a real Request Tracker, on loopback, which writes its mail to a file."""

import os
import shutil
import socket
import subprocess
from email.message import EmailMessage
from pathlib import Path

import httpx
import pytest

from tests.desk.web.support import ORGANIZATIONS, running_desk
from tests.support import needs
from tests.support.cli import invoke
from tests.support.firm import make_firm
from tests.support.processes import wait_for

HOME = Path("/usr/share/request-tracker5")  # where Debian puts it
SITE = """
Set($rtname, 'firm.example'); Set($WebDomain, '127.0.0.1'); Set($WebPort, PORT); Set($WebPath, '');
Set($DatabaseType, 'SQLite'); Set($DatabaseName, 'FOLDER/rt.db'); Set($MasonDataDir, 'FOLDER/mason');
Set($Timezone, 'America/Los_Angeles'); Set($CorrespondAddress, 'support@firm.example'); Set(%GnuPG, Enable => 0);
Set($MailCommand, sub { open my $file, '>>', 'FOLDER/sent'; print $file $_[0]->stringify; close $file });
Set($LogToSyslog, undef); Set($LogToFile, undef); Set($LogToSTDERR, 'error');
1;
"""
PREPARE = """
use RT -init;
my $system = RT->SystemUser;
my $everyone = RT::Group->new($system);
$everyone->LoadSystemInternalGroup('Everyone');
$everyone->PrincipalObj->GrantRight(Right => $_, Object => RT->System) for qw(CreateTicket ReplyToTicket);
my $field = RT::CustomField->new($system);
$field->Create(Name => 'Organization', Type => 'FreeformSingle', Queue => 0);
$field->SetDefaultValues(Object => RT->System, Values => '1');
my $root = RT::User->new($system);
$root->Load('root');
print((RT::AuthToken->new($system)->Create(Owner => $root->id, Description => 'inbounds'))[2]);
"""


@pytest.fixture
def tracker(tmp_path_factory):
    setup, folder = needs.program("rt-setup-database"), tmp_path_factory.mktemp("rt")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "site.pm").write_text(SITE.replace("FOLDER", str(folder)).replace("PORT", str(port)))
    env = os.environ | {"RT_SITE_CONFIG": str(folder / "site.pm"), "RT_SITE_CONFIG_DIR": str(folder / "none")}
    subprocess.check_output([setup, "--action", "init", "--dba", "root", "--dba-password", ""], env=env)
    token = subprocess.check_output(["perl", f"-I{HOME}/lib", "-e", PREPARE], env=env, text=True)
    serve = [HOME / "libexec/rt-server", "--host", "127.0.0.1", "--port", str(port), "--max-workers", "1"]
    headers = {"Authorization": f"token {token}"}
    with (
        subprocess.Popen([*serve, "--server", "Starlet"], env=env) as server,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, timeout=60, trust_env=False
        ) as api,
    ):
        try:
            wait_for(lambda: is_up(api))
            yield api, token, folder / "sent"
        finally:
            server.terminate()


def is_up(api):
    try:
        return api.get("/REST/2.0/rt").is_success
    except httpx.ConnectError:
        return False


def test_mail_comes_in_a_private_note_goes_back_and_a_follow_up_has_its_history(
    tracker, tmp_path, monkeypatch
):
    api, token, sent = tracker

    def mail(subject, text, **files):
        message = EmailMessage()
        message["From"], message["To"], message["Subject"] = (
            "ada@acme.example",
            "support@firm.example",
            subject,
        )
        message.set_content(text)
        for name, content in files.items():
            message.add_attachment(content, "application", "octet-stream", filename=name)
        form = {"queue": "General", "action": "correspond", "message": message.as_string()}
        assert api.post("/REST/1.0/NoAuth/mail-gateway", data=form).text.startswith("ok")

    def delivered():
        return len(desk.firm.rows("select 1 from outbox where state = 'delivered'", store="runtime"))

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("RT_TOKEN", token)
    shutil.copy(needs.ROOT / "examples/request-tracker/request_tracker.py", tmp_path)
    table = f"""[helpdesk]\nkind = "python"\nclass = "request_tracker:RequestTracker"\nnotes = true
        options = {{ url = "{api.base_url}", token = "${{RT_TOKEN}}" }}\npoll_seconds = 0.5\nburst_seconds = 0\n"""
    with running_desk(make_firm(tmp_path, extra=table + ORGANIZATIONS)) as desk:
        wait_for(lambda: desk.count("polls"))
        mail("Экспорт", "J-1 failed. Почему?", dump=b"\x00\xff")
        wait_for(lambda: delivered() == 1)
        first = desk.finished("T-1")
        assert (first.workspace, first.result, first.ticket.body) == ("acme", "draft", "J-1 failed. Почему?")
        assert first.ticket.attachments == ("dump",)
        for action, text in (("comment", "They owe us."), ("correspond", "Ask for the editor role.")):
            api.post(f"/REST/2.0/ticket/1/{action}", json={"Content": text, "ContentType": "text/plain"})
        mail("Re: [firm.example #1] Экспорт", "Who can give it?")
        wait_for(lambda: delivered() == 2)
        second = desk.finished("T-2").ticket
        assert (second.body, second.notes) == ("Who can give it?", ("They owe us.",))
        assert second.history == "Customer:\nJ-1 failed. Почему?\n\nSupport:\nAsk for the editor role."
        assert "read ticket 1, which names the organisation 1" in " ".join(invoke("doctor").output.split())
    assert "Ask for the editor role." in sent.read_text() and "Note id" not in sent.read_text()
