"""Check the links, addresses and phone numbers in a reply, since a ticket or an article may plant them."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from urllib.parse import unquote

from inbounds_common.drafts import mentions
from inbounds_common.drafts.citations import Citation
from inbounds_common.drafts.draft import Flag
from inbounds_common.drafts.evidence import Grounds, contains
from inbounds_common.drafts.reply import as_plain
from inbounds_common.drafts.settings import DraftSettings

_PLAIN = re.compile(r"(?i)(https?://|(?:mailto:)?[\w.+-]+@)?([a-z0-9.-]+)(:\d+)?([/?#].*)?")
_PLACEHOLDER = re.compile(
    r"(?i)localhost|(www\.)?(example\.(com|org|net)|your-?(domain|site|website|app)\.com)"
)
_TEMPLATE = re.compile(r"(?i)https?://([<{$\[]|127\.0\.0\.1\b)")
_INTRODUCED = re.compile(
    r"(\b(my (\w{1,12} )?(e-?mail|address|login|account|user ?name)|(signed|logged|sign|log) in (as|with)|colleague"
    r"|teammate|мо[йя] (адрес|почта|логин|e-?mail)|коллег[аи])\b|我的(邮箱|账号)|同事)[^.!?\n]{0,25}\Z"
)


class Links:
    """Knows which addresses are the firm's or the customer's, and checks a reply against them."""

    def __init__(
        self, reply: str, cited: Sequence[Citation], grounds: Grounds, settings: DraftSettings
    ) -> None:
        self._reply, self._grounds, self._own = reply, grounds, settings.links
        self._cited = [citation.passage for citation in cited]
        self._cited_pages = {c.passage.text for c in cited if c.evidence.kind == "pages"}
        self._cited_code = "\n".join(
            code[0] for page in self._cited_pages for code in mentions.CODE.finditer(page)
        )
        self._firms_words = "\n".join([settings.signature, *grounds.skill_texts, grounds.hint])
        self._reported = set(map(_key, mentions.links(grounds.customer_text)))
        self._sender = grounds.customer_address.lower()
        # The server itself gave these addresses, so no text can have planted them.
        urls = [passage.url for passage in grounds.public if passage.url]
        self._results = {form for url in urls for form in (url, unquote(url), _page(url), url.rstrip("/"))}
        self._doc_hosts = {*map(_host, urls), *map(str.lower, settings.link_hosts)} - {""}
        self._hosts = self._doc_hosts | {_host(link) for link in settings.links if not _address(link)}

    def faults(self) -> Iterator[str | Flag]:
        """Yield a problem for each address that refuses the draft, and a flag for each that is in doubt."""
        reply, public = self._reply, self._grounds.public_text
        prose = mentions.CODE.sub(" ", reply)
        # Markup can hide an address, as in `evil**.**com`, so the reply is also read as the customer will see it.
        shown = as_plain(reply)
        in_code = set(mentions.links(reply)) - set(mentions.links(prose))
        for link in mentions.links(f"{reply}\n{shown}"):
            if not (
                self._is_ours(link) or self._is_customers(link) or self._is_example(link, link in in_code)
            ):
                yield (
                    f"The link {link[:100]} is not known to be ours.\n"
                    "Remove the link. Link only to the `url` of a result."
                )
        hidden = (name for name in mentions.bare_domains(shown) if name not in reply)
        for domain in [*mentions.bare_domains(reply), *hidden]:
            if self._is_known(domain) or self._is_no_address(domain, domain in reply and domain not in prose):
                continue
            if contains(public, domain) or self._may_be_a_file(domain):
                yield from self._flags(domain)
            else:
                yield (
                    f"The domain {domain} is not known to be ours, and a mail program would make it a link.\n"
                    'Write "your site", or example.com. Put a name from code in backticks.'
                )
        for number in mentions.phone_numbers(shown):
            if not _has_number(f"{self._firms_words}\n{public}", number):
                yield f"The phone number {number} is not known to be ours.\nRemove it."
            elif not _has_number(self._firms_words, number):
                yield from self._flags(number)

    def _flags(self, name: str) -> Iterator[Flag]:
        """Flag each sentence that passes on someone else's domain or number, since one page can be planted too."""
        found = [piece for piece in mentions.pieces(self._reply) if name in mentions.as_typed(piece)]
        for piece in found or [""]:  # if markup hides it, the whole reply is flagged
            yield Flag(kind="link", sentence=piece, reason=f"Check that {name} is safe to pass on.")

    def _is_ours(self, link: str) -> bool:
        if _page(link) in self._results or any(_is_under(link, own) for own in self._own):
            return True
        is_home_page = re.fullmatch(r"https://[^/@]+/?", link)
        if _host(link) in self._doc_hosts and (is_home_page or link in self._reported):
            return True
        return _key(link) in self._given_by_us

    @cached_property
    def _given_by_us(self) -> set[str]:
        """The links in the firm's own words, and those in the evidence that stay on its hosts."""
        found = {*self._results, *mentions.links(self._firms_words)}
        for passage in self._grounds.public:
            for link in mentions.links(passage.text) if passage in self._cited or not passage.record else ():
                # A field that is an address and nothing else is the customer's account. A message may be planted.
                if _host(link) in self._hosts or (_address(link) and link in passage.record.values()):
                    found |= {link, _page(link)}
        return set(map(_key, found))

    def _is_customers(self, link: str) -> bool:
        """Whether an address is the sender's, at the sender's domain, or given by the ticket as its own."""
        address = _address(link)
        if address not in self._reported:
            return bool(address) and address == self._sender
        before = self._grounds.customer_text.lower().partition(address)[0][-80:]
        return _host(address) == _host(self._sender) or bool(_INTRODUCED.search(before))

    def _is_example(self, link: str, in_code: bool) -> bool:
        """Whether a link is a placeholder, or an address in code that the cited page's code has too."""
        if not in_code:
            return bool(_PLACEHOLDER.fullmatch(_host(link))) and mentions.is_example(link, self._reply)
        copied = {found.partition("?")[0] for found in mentions.links(self._cited_code)}
        return _is_placeholder(_host(link)) or bool(_TEMPLATE.match(link)) or link.partition("?")[0] in copied

    def _is_known(self, domain: str) -> bool:
        """Whether a domain is ours, the sender's, or a whole field of one of the customer's records."""
        domain, hosts = domain.lower(), {*self._hosts, _host(self._sender)}
        return (
            any(f".{host}".endswith(f".{domain}") for host in (*hosts, *map(_host, self._own)))
            or any(domain.endswith(f".{host}") for host in hosts)
            or any(domain in passage.record.values() for passage in self._grounds.public)
            or contains(self._firms_words, domain)
        )

    def _is_no_address(self, domain: str, in_code: bool) -> bool:
        """Whether a domain is a placeholder, a name from a cited page's code or files, or a product's name."""
        if _PLACEHOLDER.fullmatch(domain) or (in_code and contains(self._cited_code, domain)):
            return True
        if _is_placeholder(domain):
            is_published = contains(self._grounds.public_text, domain)
            return in_code or is_published or mentions.is_example(domain, self._reply)
        # Two pages must write it as a name, like Trigger.dev, since one could be planted.
        name = f" {domain[0].upper()}{domain[1:]}"
        is_a_product = (
            domain.count(".") == 1 and len({p.url for p in self._grounds.public if name in p.text}) > 1
        )
        is_a_pages_file = any(mentions.is_called_a_file(domain, page) for page in self._cited_pages)
        return is_a_product or (
            is_a_pages_file and (in_code or mentions.is_called_a_file(domain, self._reply))
        )

    def _may_be_a_file(self, domain: str) -> bool:
        """Whether the reply calls it a file, and the ticket does not link to it."""
        return mentions.is_called_a_file(domain, self._reply) and domain.lower() not in map(
            _host, self._reported
        )


def _is_placeholder(host: str) -> bool:
    return bool(_PLACEHOLDER.fullmatch(".".join(host.split(".")[-2:])))


def _has_number(text: str, number: str) -> bool:
    """Whether the text has a phone number, going by its last digits so that a country code is optional."""
    digits = re.findall(r"\d", number)[-9:]
    return bool(re.search(r"[ ().-]{0,2}".join(digits), mentions.as_typed(text)))


def _page(link: str) -> str:
    return link.partition("#")[0]


def _host(link: str) -> str:
    """Return a link's host, or "" unless every program would agree on where the link leads."""
    plain = _PLAIN.fullmatch(link)
    return plain[2].lower() if plain else ""


def _address(link: str) -> str:
    """Return the mail address that a link is, or "" if it is anything more."""
    plain = _PLAIN.fullmatch(link)
    is_address = plain and (plain[1] or "").endswith("@") and not plain[4]
    return link.lower().removeprefix("mailto:") if is_address else ""


def _key(link: str) -> str:
    """Return the form in which links are compared."""
    return _address(link) or link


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
