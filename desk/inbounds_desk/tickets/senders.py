"""Tell who a mail is really from: a customer, a customer through a group, a colleague who forwards it, or
the firm.

Anyone can write these headers, so they only ever keep text from a reply, and never give access to
anything.
"""

import re
from collections.abc import Callable, Collection
from itertools import islice

from inbounds_desk.tickets.quotes import Forwarded, forwarded_messages
from inbounds_desk.tickets.text import sender_of

Header = Callable[[str], str]

_HELP = r"(?:support|help|helpdesk|service|customercare|hilfe|soporte)@"
_HELP_RECIPIENT = re.compile(rf"(?im)^(?:delivered-)?to:.{{0,100}}?(?<![\w.-]){_HELP}([\w.-]+)".encode())
_DOMAIN = re.compile(r"@([\w.-]+)")
_VIA = re.compile(r"'?(.*?)'? via .*")
_SHARED_LABELS = ("co", "com", "org", "net", "ac", "gov", "edu", "mail", "support", "help")
_MOST_FORWARDS = 10


def author_of(header: Header) -> str:
    """Return the real author, whom a group or a contact form names in another header than From."""
    name, address = sender_of(header("from"))
    via = _VIA.fullmatch(name)
    if via or is_colleague(address, header("to")):
        for other in ("x-original-from", "reply-to", "x-original-sender"):
            own_name, own = sender_of(header(other))
            if own and own != address and own.lower() not in header("to").lower():
                return f"{own_name or (via[1] if via else name)} <{own}>"
    return header("from")


def is_colleague(sender: str, recipients: str) -> bool:
    """Whether they share a firm's name, as sam@firm.com and support@firm.zendesk.com do."""
    return any(name in _names(recipients) for name in _names(sender_of(sender)[1])[-1:])


def forwarded_request(text: str, insiders: str) -> Forwarded | None:
    """The first forwarded message from an outsider, or else the first."""
    found = list(islice(forwarded_messages(text), _MOST_FORWARDS))
    outsiders = [one for one in found if "@" in one.sender and not is_colleague(one.sender, insiders)]
    return next(iter(outsiders or found), None)


def went_to_staff(forwarded: Forwarded, support: str) -> bool:
    """Whether it was sent to someone else at the firm, who may pass it on from an address of any domain."""
    address = sender_of(forwarded.recipients)[1].lower()
    return address not in support.lower() and is_colleague(address, support)


def firms_domains(content: bytes) -> set[str]:
    """The domains of the support addresses to which a file's mails, or the mails that they quote, were sent."""
    return {domain.decode().lower() for domain in _HELP_RECIPIENT.findall(content)}


def is_our_own(header: Header, firm: Collection[str]) -> bool:
    """Whether the firm sent it to a customer, as a mailbox's Sent folder would show."""
    address, recipients = sender_of(author_of(header))[1].lower(), header("to").lower()
    if "@" not in recipients or is_colleague(address, recipients) or re.search(_HELP, recipients):
        return False
    if "sent" in header("x-gmail-labels").lower().split(",") or address.rpartition("@")[2] in firm:
        return True
    return bool(re.match(_HELP, address)) and not (header("delivered-to") or header("received"))


def _names(addresses: str) -> list[str]:
    domains = _DOMAIN.findall(addresses.lower())
    return [label for domain in domains for label in domain.split(".")[:-1] if label not in _SHARED_LABELS]
