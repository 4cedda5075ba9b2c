"""From a login to an address."""

import re
import subprocess
from functools import cached_property
from pathlib import Path

from jobgpu.config.mail import MailConfig, is_address
from jobgpu.mail.transport import TryLater, Undeliverable

_LOGIN = re.compile(r"\w[\w.@+$-]{0,127}")
_SEPARATORS = re.compile(r"[\s,;:\"<>]+")
_COMMAND_TIMEOUT_S = 10


class AddressBook:
    """Finds people's addresses. It lives for one pass, so that the next sees a corrected file."""

    def __init__(self, config: MailConfig) -> None:
        self._config = config

    def address_of(self, recipient: str) -> str:
        """The address for a login or an address. Raises Undeliverable or TryLater.

        A login may have an @ too, so the file is asked first.
        """
        config = self._config
        address = self.listed.get(recipient.lower())
        if address is None and "@" in recipient:
            address = recipient
        if address is None and not _LOGIN.fullmatch(recipient):
            raise Undeliverable(f"{recipient!r} is neither a login nor an address")
        if address is None and config.address_command:
            address = self._look_up(recipient)
        if address is None and config.domain:
            address = f"{recipient}@{config.domain}"
        if address is None:
            raise Undeliverable(
                f"no address is known for {recipient}: add one to mail.address_file, or set "
                "mail.domain"
            )
        if not is_address(address):
            raise Undeliverable(f"{address!r} is not an address that mail can be sent to")
        return address

    @cached_property
    def listed(self) -> dict[str, str]:
        """The file's addresses by login, in lower case. Lines with no address are titles."""
        path = self._config.address_file
        if path is None:
            return {}
        try:
            lines = Path(path).read_text(encoding="utf-8-sig", errors="replace").splitlines()
        except OSError as error:
            raise TryLater(f"cannot read mail.address_file, {path}: {error.strerror}") from error
        listed: dict[str, str] = {}
        for number, line in enumerate(lines, 1):
            words = [word for word in _SEPARATORS.split(line.partition("#")[0]) if word]
            address = next((word for word in words[1:] if "@" in word), None)
            if address and listed.setdefault(words[0].lower(), address) != address:
                raise TryLater(f"{path}, line {number}: {words[0]} has two addresses; keep one")
            if not address and len(words) > 1 and "@" in words[0]:
                raise TryLater(f"{path}, line {number}: write the login first, then the address")
        return listed

    def _look_up(self, login: str) -> str | None:
        try:
            done = subprocess.run(
                [*self._config.address_command, login],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=_COMMAND_TIMEOUT_S,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise TryLater(f"mail.address_command failed: {error}") from error
        if done.returncode:
            said = done.stderr.strip()[-200:]
            raise TryLater(f"mail.address_command exited with {done.returncode}: {said}")
        return done.stdout.strip().partition("\n")[0].strip() or None
