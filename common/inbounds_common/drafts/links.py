"""Check the links, addresses and phone numbers in a reply, since a ticket or an article may plant them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import unquote

from inbounds_common.drafts import mentions
from inbounds_common.drafts.citations import Citation
from inbounds_common.drafts.draft import Flag
from inbounds_common.drafts.evidence import Grounds, contains
from inbounds_common.drafts.reply import as_plain
from inbounds_common.drafts.settings import DraftSettings

_ADVICE = "Remove the link. Link only to the `url` of a result."
_PLAIN = re.compile(r"(?i)(https?://|(?:mailto:)?[\w.+-]+@)?([a-z0-9.-]+)(:\d+)?([/?#].*)?")
_PLACEHOLDER = re.compile(
    r"(?i)localhost|(www\.)?(example\.(com|org|net)|your-?(domain|site|website|app)\.com)"
)
_TEMPLATE = re.compile(r"(?i)https?://([<{$\[]|127\.0\.0\.1\b)")
_INTRODUCED = re.compile(
    r"(\b(my (\w{1,12} )?(e-?mail|address|login|account|user ?name)|(signed|logged|sign|log) in (as|with)|colleague"
    r"|teammate|мо[йя] (адрес|почта|логин|e-?mail)|коллег[аи])\b|我的(邮箱|账号)|同事)[^.!?\n]{0,25}\Z"
)


@dataclass(frozen=True)
class Links:
    cited: Sequence[Citation]
    grounds: Grounds
    settings: DraftSettings

    def problems(self, reply: str) -> Iterator[str]:
        in_prose = mentions.links(mentions.CODE.sub(" ", reply))
        written = mentions.links(reply)
        # Markup can hide an address, as in `evil**.**com`, so the reply is also read as the customer will see it.
        shown = as_plain(reply)
        for link in dict.fromkeys([*written, *mentions.links(shown)]):
            in_code = link in written and link not in in_prose
            if not (
                self._is_ours(link) or self._is_customers(link) or self._is_example(link, reply, in_code)
            ):
                yield f"The link {link[:100]} is not known to be ours.\n{_ADVICE}"
        hidden = (name for name in mentions.bare_domains(shown) if name not in reply)
        for domain in self._strange_domains(reply, *hidden):
            if not contains(self.grounds.public_text, domain):
                yield (
                    f"The domain {domain} is not known to be ours, and a mail program would make it a link.\n"
                    'Write "your site", or example.com. Put a name from code in backticks.'
                )
        for number in mentions.phone_numbers(shown):
            if not _has_number(f"{self._firms_words}\n{self.grounds.public_text}", number):
                yield f"The phone number {number} is not known to be ours.\nRemove it."

    def flags(self, reply: str) -> Iterator[Flag]:
        """Flag others' domains and numbers that a page or a record supplies, since one page can be planted too."""
        numbers = (n for n in mentions.phone_numbers(reply) if not _has_number(self._firms_words, n))
        for name in dict.fromkeys([*self._strange_domains(reply), *numbers]):
            for piece in mentions.pieces(reply):
                if name in mentions.as_typed(piece):
                    yield Flag(kind="link", sentence=piece, reason=f"Check that {name} is safe to pass on.")

    @cached_property
    def _results(self) -> set[str]:
        """The addresses that the server itself gave for the results that the customer may see."""
        urls = {passage.url for passage in self.grounds.public if passage.url}
        return urls | {
            form for url in urls for form in (unquote(url), url.partition("#")[0], url.rstrip("/"))
        }

    @cached_property
    def _cited_code(self) -> str:
        pages = {c.passage.text for c in self.cited if c.evidence.kind == "pages"}
        return "\n".join(code[0] for page in pages for code in mentions.CODE.finditer(page))

    @cached_property
    def _doc_hosts(self) -> set[str]:
        return {*map(_host, self._results), *(host.lower() for host in self.settings.link_hosts)} - {""}

    @cached_property
    def _hosts(self) -> set[str]:
        return self._doc_hosts | {_host(link) for link in self.settings.links if not _address(link)}

    @cached_property
    def _firms_words(self) -> str:
        return "\n".join([self.settings.signature, *self.grounds.skill_texts, self.grounds.hint])

    @cached_property
    def _reported(self) -> set[str]:
        return {_address(link) or link for link in mentions.links(self.grounds.customer_text)}

    @cached_property
    def _vouched_for(self) -> set[str]:
        found = {*self._results, *mentions.links(self._firms_words)}
        cited = [c.passage for c in self.cited]
        for passage in self.grounds.public:
            for link in mentions.links(passage.text) if passage in cited or not passage.record else ():
                # A field that is an address and nothing else is the customer's account. A message may be planted.
                is_account = _address(link) and link in passage.record.values()
                if _host(link) in self._hosts or is_account:
                    found |= {link, link.partition("#")[0]}
        return {_address(link) or link for link in found}

    def _is_ours(self, link: str) -> bool:
        if any(_is_under(link, own) for own in self.settings.links):
            return True
        if (_address(link) or link) in self._vouched_for or link.partition("#")[0] in self._results:
            return True
        is_home_page = re.fullmatch(r"https://[^/@]+/?", link)
        return _host(link) in self._doc_hosts and bool(is_home_page or link in self._reported)

    def _is_customers(self, link: str) -> bool:
        """Whether an address is the sender's, at the sender's domain, or given by the ticket as its own."""
        address, sender = _address(link), self.grounds.customer_address.lower()
        if not address or address == sender or address not in self._reported:
            return bool(address) and address == sender
        before = self.grounds.customer_text.lower().partition(address)[0][-80:]
        return _host(address) == _host(sender) or bool(_INTRODUCED.search(before))

    def _is_example(self, link: str, reply: str, in_code: bool) -> bool:
        """Whether a link is a placeholder, or an address in code that the cited page's code has too."""
        if not in_code:
            return bool(_PLACEHOLDER.fullmatch(_host(link))) and mentions.is_example(link, reply)
        copied = {found.partition("?")[0] for found in mentions.links(self._cited_code)}
        return _is_placeholder(_host(link)) or bool(_TEMPLATE.match(link)) or link.partition("?")[0] in copied

    def _strange_domains(self, reply: str, *hidden: str) -> list[str]:
        prose = mentions.CODE.sub(" ", reply)
        return [
            domain
            for domain in [*mentions.bare_domains(reply), *hidden]
            if not self._is_known_domain(domain.lower())
            and not self._is_a_name(domain)
            and not self._is_example_domain(domain, reply, in_code=domain in reply and domain not in prose)
        ]

    def _is_known_domain(self, domain: str) -> bool:
        """Whether a domain is ours, the sender's, or a whole field of one of the customer's records."""
        own = {*self._hosts, *map(_host, (*self.settings.links, self.grounds.customer_address))}
        return (
            any(f".{host}".endswith(f".{domain}") for host in own)
            or any(
                domain.endswith(f".{host}") for host in (*self._hosts, _host(self.grounds.customer_address))
            )
            or any(domain in passage.record.values() for passage in self.grounds.public)
            or contains(self._firms_words, domain)
        )

    def _is_example_domain(self, domain: str, reply: str, in_code: bool) -> bool:
        if _PLACEHOLDER.fullmatch(domain) or (in_code and contains(self._cited_code, domain)):
            return True
        is_shown = in_code or mentions.is_example(domain, reply) or contains(self.grounds.public_text, domain)
        return _is_placeholder(domain) and is_shown

    def _is_a_name(self, domain: str) -> bool:
        """Whether two or more pages write it as a name, like Trigger.dev. One page could be planted."""
        name = f" {domain[0].upper()}{domain[1:]}"
        return domain.count(".") == 1 and len({p.url for p in self.grounds.public if name in p.text}) > 1


def _is_placeholder(host: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(".".join(host.split(".")[-2:])))


def _has_number(text: str, number: str) -> bool:
    """Whether the text has a phone number, going by its last digits so that a country code is optional."""
    return (
        re.search(r"[ ().-]{0,2}".join(re.findall(r"\d", number)[-9:]), mentions.as_typed(text)) is not None
    )


def _host(link: str) -> str:
    """Return a link's host, or "" unless every program would agree on where the link leads."""
    plain = _PLAIN.fullmatch(link)
    return plain[2].lower() if plain else ""


def _address(link: str) -> str:
    """Return the mail address that a link is, or "" if it is anything more."""
    plain = _PLAIN.fullmatch(link)
    is_address = plain and (plain[1] or "").endswith("@") and not plain[4]
    return link.lower().removeprefix("mailto:") if is_address else ""


def _is_under(link: str, own: str) -> bool:
    if _address(own):
        return _address(link) == _address(own)
    given, prefix = _PLAIN.fullmatch(link), _PLAIN.fullmatch(own)
    if not (given and prefix) or re.search(r"\\|/\.\.", unquote(link)):
        return False
    same_site = (given[2].lower(), given[3]) == (prefix[2].lower(), prefix[3])
    path = re.escape((prefix[4] or "").rstrip("/"))
    scheme = (given[1] or "").lower() in ("", "https://", (prefix[1] or "").lower())
    return same_site and scheme and bool(re.match(rf"{path}([/?#]|$|(?<==))", given[4] or ""))
