"""Help desks on loopback. Each follows its vendor's documents or source, traps included, and not our client.

Zendesk: its API reference for tickets, comments, the conversation log and OAuth tokens. Chatwoot: its finders,
MessageBuilder, Liquidable and MentionService. Intercom: its OpenAPI description. Freshdesk and Jira: their API
references, as their clients cite them. The glue: the Standard Webhooks specification.

All but the glue have `add` (a customer's message), `reply` (by staff or a bot), `write` (`add`, with a webhook)
and `delete`. Their lists come two to a page where the vendor allows it.
"""

import base64
import hmac
import html
import itertools
import json
import re
import time

import httpx

from inbounds_common.times import from_iso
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
        self.age = 0  # of whatever is added next, in seconds
        self.changed = {}

    def touch(self, ticket):
        self.changed[ticket] = int(time.time() - self.age)
        return self.changed[ticket]

    def newest_first(self, since=0):
        return sorted(((t, at) for t, at in self.changed.items() if at >= since), key=lambda one: -one[1])

    def delete(self, ticket):
        del self.tickets[ticket]

    def key(self, number):
        return str(number)

    def write(self, desk_url, ticket, text, secret=SECRET, **more):
        self.add(ticket, text, **more)
        body, headers = self.webhook(ticket, secret)
        return _post(f"{desk_url}/webhooks/{type(self).__name__.lower()}", content=body, headers=headers)


def iso(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def shown(markup):
    return html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"<br>|</(p|li|pre)>", "\n", markup)))


def basic(login):
    return f"Basic {base64.b64encode(login.encode()).decode()}"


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
            "created_at": iso(self.touch(ticket)),
        }
        record["comments"].append(comment)
        return comment

    def reply(self, ticket, text, public=True, bot=False):
        self.add(ticket, text, author=self.AGENT, public=public)["via"]["channel"] = "rule" if bot else "web"

    def webhook(self, ticket, secret):
        body = json.dumps({"id": ticket}).encode()
        return body, signed(body, secret)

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
        if request.path == "/api/v2/tickets":
            assert request.query["sort"] == "-updated_at"
            listed = [{"id": int(ticket), "updated_at": iso(at)} for ticket, at in self.newest_first()]
            return self._page("tickets", listed, request.query, most=2)
        ticket, part = re.fullmatch(
            r"/api/v2/tickets/(\d+)(/comments|/conversation_log)?", request.path
        ).groups()
        if ticket not in self.tickets:
            return Response(404, {"error": "RecordNotFound"})
        record = self.tickets[ticket]
        if request.method == "PUT":
            return self._update(ticket, request.json["ticket"])
        if part == "/conversation_log":
            return self._page("events", record["events"], request.query)
        if part:
            inline = request.query.get("include_inline_images") == "true"
            comments = [
                c | {"attachments": c["attachments"] + c.get("pasted", []) * inline}
                for c in record["comments"]
            ]
            return self._page("comments", comments, request.query)
        about = {"id": int(ticket), "subject": "Help", "description": record["comments"][0]["body"]}
        about |= {"requester_id": self.CUSTOMER, "organization_id": record["organization_id"]}
        return Response(json={"ticket": about | record.get("about", {})})

    def _page(self, name, items, query, most=100):
        ordered = items[::-1] if query.get("sort") == "-created_at" else items
        start = int(query.get("page[after]", 0))
        end = start + min(most, int(query["page[size]"]))
        page = {
            name: ordered[start:end],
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
        markup = re.sub(r"(<code\b.*?</code>)|\{\{.*?\}\}", lambda m: m[1] or "EXPANDED", markup, flags=re.S)
        public = changes["comment"].get("public", True) or self.ignores_the_flag
        text = shown(markup)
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
        self.tickets, self.messages, self.mentioned = {}, {}, []

    def add(self, ticket, text, organization="1", verified=True, inbox=7, kind="incoming", **more):
        contact = {"name": "Ada", "identifier": organization, "custom_attributes": {"workspace": "globex"}}
        about = {"id": int(ticket), "inbox_id": inbox, "meta": {"sender": contact, "hmac_verified": verified}}
        self.tickets.setdefault(ticket, about)
        message = {
            "id": next(self.ids),
            "content": text,
            "message_type": self.TYPES.index(kind),
            "private": False,
            "created_at": self.touch(ticket),
        }
        self.messages.setdefault(ticket, []).append(message := message | more)
        return message

    def reply(self, ticket, text, public=True, bot=False):
        sender = {"type": "captain_assistant" if bot else "user"}
        self.add(ticket, text, kind="outgoing", private=not public, sender=sender)

    def webhook(self, ticket, secret):
        message = self.messages[ticket][-1]
        event = message | {"event": "message_created", "message_type": self.TYPES[message["message_type"]]}
        body = json.dumps(event | {"conversation": self.tickets[ticket], "account": {"id": 1}}).encode()
        timestamp = str(int(time.time()))
        mac = hmac.digest(secret.encode(), f"{timestamp}.".encode() + body, "sha256").hex()
        return body, {"X-Chatwoot-Timestamp": timestamp, "X-Chatwoot-Signature": f"sha256={mac}"}

    def serve(self, request):
        if request.headers["api-access-token"] != CREDENTIAL:  # behind a proxy that drops underscores
            return Response(401, {"error": "Invalid Access Token"})
        pattern = r"/api/v1/accounts/1/conversations(?:/(\d+)(/messages)?)?"
        ticket, messages = re.fullmatch(pattern, request.path).groups()
        if not ticket:
            assert request.query["status"] == "all"  # or only the open ones are listed
            listed = [{"id": int(ticket), "last_activity_at": at} for ticket, at in self.newest_first()]
            return Response(json={"data": {"payload": listed[2 * int(request.query["page"]) - 2 :][:2]}})
        if ticket not in self.tickets:
            return Response(404, {"error": "Resource could not be found"})
        if not messages:
            return Response(json=self.tickets[ticket])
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


class Intercom(StandIn):
    def __init__(self):
        super().__init__()
        self.config = f"""[helpdesk]\nkind = "intercom"\nsecret = "{SECRET}"\nurl = "{self.url}"
            token = "{CREDENTIAL}"\nnotes = true\n"""
        self.tickets = {}

    def add(self, ticket, text, organization="1", author="user", kind="comment", markup=None):
        part = {"id": str(next(self.ids)), "body": markup or f"<p>{html.escape(text)}</p>", "attachments": []}
        part["author"] = {"type": author, "name": "Ada", "email": "ada@acme.example"}
        if at := self.touch(ticket) if ticket in self.tickets else None:
            parts = self.tickets[ticket]["conversation_parts"]["conversation_parts"]
            parts.append(part | {"part_type": kind, "created_at": at})
        else:
            about = {"type": "conversation", "id": ticket, "state": "open", "created_at": self.touch(ticket)}
            about |= {"company": {"type": "company", "id": organization}, "source": part | {"subject": ""}}
            self.tickets[ticket] = about | {"conversation_parts": {"conversation_parts": []}}

    def reply(self, ticket, text, public=True, bot=False):
        self.add(ticket, text, author="bot" if bot else "admin", kind="comment" if public else "note")

    def webhook(self, ticket, secret):
        event = {"topic": "conversation.user.replied", "data": {"item": self.tickets[ticket]}}
        body = json.dumps(event).encode()
        return body, {"X-Hub-Signature": f"sha1={hmac.digest(secret.encode(), body, 'sha1').hex()}"}

    def serve(self, request):
        if request.headers["Authorization"] != f"Bearer {CREDENTIAL}":
            return Response(401, {"type": "error.list", "errors": [{"code": "unauthorized"}]})
        assert request.headers["Intercom-Version"]
        if request.path == "/me":
            return Response(json={"type": "admin", "id": "99"})
        if request.path == "/conversations/search":
            query, start = request.json["query"], int(request.json["pagination"].get("starting_after", 0))
            assert (query["field"], query["operator"]) == ("updated_at", ">")
            listed = [
                {"id": ticket, "updated_at": at} for ticket, at in self.newest_first(query["value"] + 1)
            ]
            pages = {"next": {"starting_after": str(start + 2)}} if listed[start + 2 :] else {}
            return Response(json={"conversations": listed[start : start + 2], "pages": pages})
        ticket, reply = re.fullmatch(r"/conversations/(\d+)(/reply)?", request.path).groups()
        if ticket not in self.tickets:
            return Response(404, {"type": "error.list", "errors": [{"code": "not_found"}]})
        if reply:
            assert (request.json["type"], request.json["admin_id"]) == ("admin", "99")
            kind = "comment" if self.ignores_the_flag else request.json["message_type"]
            self.add(ticket, "", author="admin", kind=kind, markup=request.json["body"])
            self.notes.append((ticket, shown(request.json["body"]), kind == "note"))
        return Response(json=self.tickets[ticket])


class Freshdesk(StandIn):
    def __init__(self):
        super().__init__()
        self.config = f"""[helpdesk]\nkind = "freshdesk"\nsecret = "{SECRET}"\nurl = "{self.url}"
            token = "{CREDENTIAL}"\nnotes = true\n"""
        self.tickets, self.replies = {}, {}

    def add(self, ticket, text, organization="1", **more):
        at = iso(self.touch(ticket))
        if ticket in self.tickets:
            reply = {
                "id": next(self.ids),
                "body_text": text,
                "incoming": True,
                "private": False,
                "user_id": 11,
            }
            self.replies[ticket].append(reply | {"created_at": at, **more})
        else:
            about = {"id": int(ticket), "subject": "Help", "status": 2, "source": 1, "requester_id": 11}
            about |= {"description": f"<div>{html.escape(text)}</div>", "description_text": text}
            self.tickets[ticket] = about | {"company_id": int(organization), "created_at": at}
            self.replies[ticket] = []

    def reply(self, ticket, text, public=True, bot=False):
        self.add(ticket, text, incoming=False, private=not public, user_id=22, auto_response=bot)

    def webhook(self, ticket, secret):
        return json.dumps({"freshdesk_webhook": {"ticket_id": int(ticket)}}), {"X-Webhook-Secret": secret}

    def serve(self, request):
        if request.headers["Authorization"] != basic(f"{CREDENTIAL}:X"):
            return Response(401, {"code": "invalid_credentials"})
        ticket, part = re.fullmatch(
            r"/api/v2/tickets(?:/(\d+)(/conversations|/notes)?)?", request.path
        ).groups()
        size = int(request.query.get("per_page", 30))
        start = size * (int(request.query.get("page", 1)) - 1)
        if not ticket:
            changed = self.newest_first(from_iso(request.query["updated_since"]))
            return Response(
                json=[{"id": int(one), "updated_at": iso(at)} for one, at in changed][start:][:size]
            )
        if ticket not in self.tickets:
            return Response(404, headers={"X-Freshdesk-API-Version": "latest=v2; requested=v2"})
        if part == "/notes":
            private = request.json.get("private", True) and not self.ignores_the_flag
            self.reply(ticket, shown(request.json["body"]), public=not private)
            self.notes.append((ticket, shown(request.json["body"]), private))
            return Response(201, self.replies[ticket][-1])
        if part:
            return Response(json=self.replies[ticket][start:][:size])
        requester = {"requester": {"id": 11, "name": "Ada", "email": "ada@acme.example"}}
        return Response(json=self.tickets[ticket] | (requester if "include" in request.query else {}))


class Jira(StandIn):
    CUSTOMER = {"accountId": "qm:11", "accountType": "customer", "displayName": "Ada"}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.config = f"""[helpdesk]\nkind = "jira"\nsecret = "{SECRET}"\nurl = "{self.url}"
            user = "bot@firm.example"\ntoken = "{CREDENTIAL}"\nnotes = true\n"""
        self.tickets, self.comments = {}, {}

    def key(self, number):
        return f"HELP-{number}"

    def add(self, ticket, text, organization="1", author=CUSTOMER, public=True):
        at = iso(self.touch(ticket)).replace("Z", ".000+0000")
        body = {
            "type": "doc",
            "content": [{"type": "paragraph", "content": [{"type": "text", "text": text}]}],
        }
        if ticket in self.tickets:
            comment = {"id": str(next(self.ids)), "author": author, "body": body, "jsdPublic": public}
            self.comments[ticket].append(comment | {"created": at})
        else:
            about = {"summary": "Help", "description": body, "reporter": author, "created": at}
            about |= {
                "customfield_10002": [{"id": organization}],
                "project": {"projectTypeKey": "service_desk"},
            }
            self.tickets[ticket], self.comments[ticket] = about, []

    def reply(self, ticket, text, public=True, bot=False):
        self.add(
            ticket,
            text,
            author={"accountId": "22", "accountType": "app" if bot else "atlassian"},
            public=public,
        )

    def webhook(self, ticket, secret):
        body = json.dumps({"webhookEvent": "comment_created", "issue": {"key": ticket}}).encode()
        return body, {"X-Hub-Signature": f"sha256={hmac.digest(secret.encode(), body, 'sha256').hex()}"}

    def serve(self, request):
        is_known = request.headers["Authorization"] == basic(f"bot@firm.example:{CREDENTIAL}")
        if request.path == "/rest/api/3/search/jql":  # a visitor finds nothing, and is not refused
            since = time.time() - 60 * int(re.search(r'updated >= "-(\d+)m"', request.query["jql"])[1])
            found = [{"key": key, "fields": {"updated": iso(at)}} for key, at in self.newest_first(since)]
            start = int(request.query.get("nextPageToken", 0))
            more = {"nextPageToken": str(start + 2)} if found[start + 2 :] else {"isLast": True}
            return Response(json={"issues": found[start : start + 2] * is_known, **more})
        if not is_known or request.path == "/rest/api/3/myself":
            return Response(200 if is_known else 401, {})
        pattern = r"/rest/(api/3/issue|servicedeskapi/request)/([\w-]+)(/comment)?"
        api, ticket, comments = re.fullmatch(pattern, request.path).groups()
        if ticket not in self.tickets:
            return Response(
                404, {"errorMessages": ["Issue does not exist or you do not have permission to see it."]}
            )
        if request.method == "POST":  # the ordinary API makes every comment public
            public = api.startswith("api") or request.json["public"] or self.ignores_the_flag
            pieces = request.json["body"].split("{noformat}")
            text = "".join(
                piece if at % 2 else re.sub(r"\S+", "EXPANDED", piece) for at, piece in enumerate(pieces)
            )
            self.reply(ticket, text, public)
            self.notes.append((ticket, text, not public))
            return Response(201, {"public": public})
        if comments:
            ordered = self.comments[ticket][:: -1 if request.query.get("orderBy") == "-created" else 1]
            return Response(
                json={"comments": ordered[int(request.query["startAt"]) :][:2], "total": len(ordered)}
            )
        schema = {"customfield_10002": {"custom": "com.atlassian.servicedesk:sd-customer-organizations"}}
        return Response(json={"fields": self.tickets[ticket], request.query.get("expand"): schema})
