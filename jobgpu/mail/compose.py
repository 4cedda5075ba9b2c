"""Filling in a mail's templates."""

from typing import Any

import msgspec

from jobgpu.config import Config
from jobgpu.mail.message import one_line
from jobgpu.model.mail import Kind, Mail
from jobgpu.report.environment import render


def compose(
    config: Config,
    template: str,
    values: dict[str, Any],
    *,
    key: str,
    kind: Kind,
    recipient: str,
    user: str | None,
    figures: dict[str, Any] | None = None,
    account: str | None = None,
) -> Mail:
    """From mail/`template`.txt, whose first line is the subject, and mail/`template`.html."""
    values = {"mail": config.mail, "footer": config.report.footer, **values}
    subject, _, text = render(f"mail/{template}.txt", config, **values).lstrip().partition("\n")
    subject = one_line(subject.removeprefix("Subject:"))
    return Mail(
        key=key,
        kind=kind,
        recipient=recipient,
        user=user,
        account=account,
        subject=subject,
        text=text.lstrip("\n"),
        html=render(f"mail/{template}.html", config, subject=subject, **values),
        figures=msgspec.to_builtins(figures or {}),
    )
