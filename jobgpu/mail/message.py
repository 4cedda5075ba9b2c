"""From a mail to the bytes that a server takes."""

from email import policy
from email.headerregistry import Address
from email.message import EmailMessage
from email.utils import formatdate, make_msgid

from jobgpu.config.mail import MailConfig
from jobgpu.model.mail import Mail

MAX_SUBJECT = 300
_POLICY = policy.SMTP.clone(cte_type="7bit")
# Folding can put a space before a subject, which breaks filters. Only encoded words need it.
_UNFOLDED = _POLICY.clone(max_line_length=998)
_UNSET_SENDER = "jobgpu@localhost"  # for a dry run at a site that has not chosen one


def new_message_id(config: MailConfig) -> str:
    return make_msgid(domain=(config.sender or _UNSET_SENDER).partition("@")[2])


def one_line(text: str) -> str:
    """Text that stays text in a header.

    The email package decodes what looks like an encoded word, which can hold a line break.
    """
    printable = "".join(char if char.isprintable() else " " for char in text[:MAX_SUBJECT])
    return " ".join(printable.split()).replace("=?", "= ?")


def build_message(
    config: MailConfig,
    mail: Mail,
    address: str,
    message_id: str,
    date: float,
    test_recipient: str | None = None,
) -> bytes:
    message = EmailMessage(_POLICY)
    message["From"] = Address(config.sender_name, addr_spec=config.sender or _UNSET_SENDER)
    message["To"] = test_recipient or address
    if config.reply_to:
        message["Reply-To"] = config.reply_to
    prefix = f"[test, for {address}] " if test_recipient else ""
    message["Subject"] = one_line(prefix + mail.subject)
    message["Date"] = formatdate(date, localtime=True)
    message["Message-ID"] = message_id
    message["Auto-Submitted"] = "auto-generated"  # RFC 3834: no out-of-office replies
    message["X-Jobgpu-Kind"] = mail.kind
    message.set_content(mail.text, cte="quoted-printable")
    message.add_alternative(mail.html, subtype="html", cte="quoted-printable")
    plain = f"{message['From']}{message['Subject']}".isascii()
    return message.as_bytes(policy=_UNFOLDED if plain else _POLICY)
