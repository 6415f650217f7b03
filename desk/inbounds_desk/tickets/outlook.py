"""Outlook's `.msg`, written again as the mail that it was."""

import re
from email.message import EmailMessage
from io import BytesIO

from inbounds_common.text import one_line
from inbounds_desk.tickets.incoming import BadInput

_KEPT_HEADERS = ("message-id", "in-reply-to", "reply-to", "auto-submitted", "return-path", "x-autoreply")
_AUTOMATIC = re.compile(r"REPORT\.|IPM\.Note\.Rules\.", re.IGNORECASE)  # bounces, and out-of-office replies


def as_mail(content: bytes) -> tuple[bytes, list[str]]:
    """The mail, and what was left out of it."""
    from oxmsg import Message

    try:
        saved = Message.load(BytesIO(content))
        headers = {name.lower(): value for name, value in saved.message_headers.items()}
        headers = {name: headers[name] for name in _KEPT_HEADERS if name in headers}
        headers |= {"from": saved.sender or "", "subject": saved.subject}
        if _AUTOMATIC.match(saved.message_class):
            headers["auto-submitted"] = "auto-replied"
        plain, html = saved.body, saved.html_body
        files = [(file.file_name, file.file_bytes) for file in saved.attachments]
        mail = EmailMessage()
        for name, value in headers.items():
            mail[name] = one_line(str(value)[:1000])
    except Exception:  # the library has no error of its own for a file that it cannot read
        raise BadInput(
            "It is an older Office file, or a damaged Outlook one. Save it as .xlsx or .eml."
        ) from None
    mail.set_content(plain or "", cte="base64")
    if html:
        mail.add_alternative(html, subtype="html", cte="base64")
    for file_name, data in files:
        if data is not None:
            mail.add_attachment(
                data, "application", "octet-stream", filename=one_line((file_name or "attachment")[-200:])
            )
    warnings = (
        [] if plain or html else ["Outlook saved it with no text, or with rich text only, which is not read."]
    )
    if any(data is None for _, data in files):
        warnings.append("An Outlook item or a linked file is attached to it, and was not read.")
    return mail.as_bytes(), warnings
