"""Help desks on loopback. Each follows its vendor's documents or source, traps included, and not our client.

Zendesk: its API reference for tickets, comments and OAuth tokens. Chatwoot: MessageFinder, MessageBuilder,
Liquidable, MentionService and EventDataPresenter. The glue: the Standard Webhooks specification.
"""

import base64
import hmac
import html
import itertools
import json
import re
import time

import httpx

from tests.desk.web.support import SECRET, signed
from tests.support.upstream import Response, Upstream

WHSEC = "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw"  # from the specification's example
CREDENTIAL = "the-help-desks-credential"
_post = httpx.Client(trust_env=False, verify=False, timeout=60).post


class StandIn(Upstream):
    """`trouble(request, answer)` stands between it and its client, and may leave `answer` uncalled."""

    def __init__(self):
        super().__init__(lambda request: self.trouble(request, self.serve))
        self.trouble = lambda request, answer: answer(request)
        self.ids = itertools.count(1000)
        self.ignores_the_flag = False
        self.notes = []  # (ticket, text, is_private), as an employee would see them


class Glue(StandIn):
    def __init__(self):
        super().__init__()
        self.config = f'[helpdesk]\nkind = "webhook"\nsecret = "{WHSEC}"\nnotes_url = "{self.url}/notes"\n'
        self.seen = set()

    @staticmethod
    def sign(message_id, timestamp, body, secret=WHSEC):
        mac = hmac.digest(
            base64.b64decode(secret[6:]), f"{message_id}.{timestamp}.".encode() + body, "sha256"
        )
        return "v1," + base64.b64encode(mac).decode()

    def write(self, desk_url, ticket, text, organization="1", message_id=None, age=0, secret=WHSEC, **more):
        body = json.dumps(
            {"reference": ticket, "organization_id": organization, "body": text, **more}
        ).encode()
        message_id, timestamp = message_id or f"msg_{next(self.ids)}", str(int(time.time() - age))
        signatures = f"v1,b2xkIGtleQ== {self.sign(message_id, timestamp, body, secret)}"  # as in a rotation
        headers = {"webhook-id": message_id, "webhook-timestamp": timestamp, "webhook-signature": signatures}
        return _post(f"{desk_url}/webhooks/tickets", content=body, headers=headers)

    def serve(self, request):
        message_id, timestamp = request.headers["webhook-id"], request.headers["webhook-timestamp"]
        assert request.headers["webhook-signature"] == self.sign(message_id, timestamp, request.body)
        note = request.json
        assert note.keys() == {"reference", "task_id", "private", "text"} and note["private"] is True
        if message_id not in self.seen:
            self.seen.add(message_id)
            self.notes.append((note["reference"], note["text"], not self.ignores_the_flag))
        return Response(json={"private": False}) if self.ignores_the_flag else Response(204)


class Zendesk(StandIn):
    CUSTOMER, AGENT = 11, 22

    def __init__(self):
        super().__init__()
        self.config = f"""[helpdesk]\nkind = "zendesk"\nsecret = "{SECRET}"\nurl = "{self.url}"\nnotes = true
            client_id = "inbounds"\nclient_secret = "{CREDENTIAL}"\n"""
        self.tickets, self.files, self.scopes = {}, {}, []

    def add(self, ticket, text, organization="1", author=CUSTOMER, public=True, files=(), flags=()):
        record = self.tickets.setdefault(ticket, {"organization_id": int(organization), "comments": []})
        comment = {
            "id": next(self.ids),
            "type": "Comment",
            "author_id": author,
            "body": text,
            "public": public,
            "attachments": [{"file_name": name, "content_url": url} for name, url in files],
            "via": {"channel": "email"},
            "metadata": {"flags": list(flags)},
            "created_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        }
        record["comments"].append(comment)
        return comment

    def write(self, desk_url, ticket, text, **more):
        self.add(ticket, text, **more)
        body = json.dumps({"id": ticket}).encode()
        return _post(f"{desk_url}/webhooks/zendesk", content=body, headers=signed(body))

    def serve(self, request):
        if request.path == "/oauth/tokens":
            assert (request.json["grant_type"], request.json["client_secret"]) == (
                "client_credentials",
                CREDENTIAL,
            )
            self.scopes = request.json["scope"].split()
            return Response(201, {"access_token": "zd-token", "token_type": "bearer"})
        if request.headers["Authorization"] != "Bearer zd-token":
            return Response(401, {"error": "invalid_token"})
        if request.path in self.files:
            return self.files[request.path]
        ticket, comments = re.fullmatch(
            r"/api/v2/tickets/(\d+)(/comments)?(?:\.json)?", request.path
        ).groups()
        if ticket not in self.tickets:
            return Response(404, {"error": "RecordNotFound"})
        record = self.tickets[ticket]
        if request.method == "PUT":
            return self._update(ticket, request.json["ticket"])
        if comments:
            return self._page(record["comments"], request.query)
        about = {"id": int(ticket), "subject": "Help", "description": record["comments"][0]["body"]}
        about |= {"requester_id": self.CUSTOMER, "organization_id": record["organization_id"]}
        return Response(json={"ticket": about})

    def _page(self, comments, query):
        ordered = comments[::-1] if query.get("sort") == "-created_at" else comments
        start = int(query.get("page[after]", 0))
        end = start + min(100, int(query["page[size]"]))
        page = {
            "comments": ordered[start:end],
            "meta": {"has_more": end < len(ordered), "after_cursor": str(end)},
        }
        if query.get("include") == "users":
            page["users"] = [
                {"id": self.CUSTOMER, "role": "end-user", "name": "Ada", "email": "ada@acme.example"},
                {"id": self.AGENT, "role": "agent", "name": "Dana"},
            ]
        return Response(json=page)

    def _update(self, ticket, changes):
        assert changes.keys() == {"comment"} and {"write", "tickets:write"} & set(self.scopes)
        if self.tickets[ticket].get("closed"):
            return Response(422, {"error": "RecordInvalid"})
        markup = changes["comment"]["html_body"].encode()[:65536].decode(errors="ignore")
        markup = re.sub(r"(<code>.*?</code>)|\{\{.*?\}\}", lambda m: m[1] or "EXPANDED", markup, flags=re.S)
        public = changes["comment"].get("public", True) or self.ignores_the_flag
        text = html.unescape(re.sub(r"<[^>]*>", "", markup))
        comment = self.add(ticket, text, author=self.AGENT, public=public)
        self.notes.append((ticket, text, not public))
        return Response(json={"ticket": {"id": int(ticket)}, "audit": {"events": [comment]}})


class Chatwoot(StandIn):
    TYPES = ("incoming", "outgoing", "activity", "template")

    def __init__(self):
        super().__init__()
        self.without_credentials = f'[helpdesk]\nkind = "chatwoot"\nsecret = "{SECRET}"\n'
        self.config = f"""{self.without_credentials}url = "{self.url}"
            account_id = 1\ntoken = "{CREDENTIAL}"\nnotes = true\n"""
        self.conversations, self.messages, self.mentioned = {}, {}, []

    def add(self, ticket, text, organization="1", verified=True, inbox=7, kind="incoming", **more):
        contact = {"name": "Ada", "identifier": organization, "custom_attributes": {"workspace": "globex"}}
        about = {"id": int(ticket), "inbox_id": inbox, "meta": {"sender": contact, "hmac_verified": verified}}
        self.conversations.setdefault(ticket, about)
        message = {
            "id": next(self.ids),
            "content": text,
            "message_type": self.TYPES.index(kind),
            "private": False,
        }
        self.messages.setdefault(ticket, []).append(message := message | more)
        return message

    def write(self, desk_url, ticket, text, **more):
        message = self.add(ticket, text, **more)
        event = message | {"event": "message_created", "message_type": self.TYPES[message["message_type"]]}
        body = json.dumps(event | {"conversation": self.conversations[ticket], "account": {"id": 1}}).encode()
        timestamp = str(int(time.time()))
        mac = hmac.digest(SECRET.encode(), f"{timestamp}.".encode() + body, "sha256").hex()
        headers = {"X-Chatwoot-Timestamp": timestamp, "X-Chatwoot-Signature": f"sha256={mac}"}
        return _post(f"{desk_url}/webhooks/chatwoot", content=body, headers=headers)

    def serve(self, request):
        if request.headers["api-access-token"] != CREDENTIAL:  # behind a proxy that drops underscores
            return Response(401, {"error": "Invalid Access Token"})
        ticket, messages = re.fullmatch(
            r"/api/v1/accounts/1/conversations/(\d+)(/messages)?", request.path
        ).groups()
        if not messages:
            return Response(json=self.conversations[ticket])
        if request.method == "GET":
            before = int(request.query.get("before", 10**9))
            return Response(json={"payload": [m for m in self.messages[ticket] if m["id"] < before][-20:]})
        liquid = re.sub(r"`(.*?)`", r"{% raw %}`\1`{% endraw %}", request.json["content"], flags=re.S)
        raw_or_tag = r"\{% raw %\}(.*?)\{%-? *endraw *-?%\}|\{\{.*?\}\}|\{%.*?%\}"
        text = re.sub(raw_or_tag, lambda m: "EXPANDED" if m[1] is None else m[1], liquid, flags=re.S)
        self.mentioned += re.findall(r"\(mention://(?:user|team)/(\d+)/.+?\)", text)
        private = request.json.get("private", False) and not self.ignores_the_flag
        self.notes.append((ticket, text, private))
        return Response(json=self.add(ticket, text, kind=request.json["message_type"], private=private))
