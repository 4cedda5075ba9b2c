"""A real SMTP server that keeps each message as a file.

`python -m tests.mail.server PORT FOLDER` runs one where a test cannot reach: inside the lab.
"""

import email
import email.policy
import socket
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

from aiosmtpd.controller import Controller

from jobgpu.system.files import finished_files, write_atomically


class Inbox:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(exist_ok=True)
        self.refusals = {}
        self.greeted_by = None
        self.before_answer = lambda: None

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.greeted_by = session.host_name
        if address in self.refusals:
            return self.refusals[address]
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        header = f"X-Envelope-To: {', '.join(envelope.rcpt_tos)}\r\n".encode()
        write_atomically(self.folder / f"{time.time_ns()}", header + envelope.content)
        self.before_answer()
        return "250 OK"

    @property
    def messages(self):
        return [read_message(path) for path in finished_files(self.folder)]

    @property
    def recipients(self):
        return [message["X-Envelope-To"] for message in self.messages]


def read_message(path):
    return email.message_from_bytes(path.read_bytes(), policy=email.policy.default)


def text_of(message):
    """As one line, since wrapping is not what the tests are about."""
    return " ".join(message.get_body("plain").get_content().split())


def html_of(message):
    return message.get_body("html").get_content()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def start_server(inbox, port, **options):
    # aiosmtpd reads every attribute of its handler at each connection, and `messages` is slow.
    handler = SimpleNamespace(handle_RCPT=inbox.handle_RCPT, handle_DATA=inbox.handle_DATA)
    controller = Controller(
        handler, "127.0.0.1", port, server_hostname="test", ready_timeout=60, **options
    )
    controller.start()
    return controller


if __name__ == "__main__":
    start_server(Inbox(sys.argv[2]), int(sys.argv[1]))
    print("ready", flush=True)
    threading.Event().wait()
