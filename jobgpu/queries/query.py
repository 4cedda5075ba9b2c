from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from jobgpu.config import Config
from jobgpu.model.selection import Viewer
from jobgpu.store.database import Database

Request = TypeVar("Request")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Context:
    db: Database
    config: Config
    viewer: Viewer
    now: float


@dataclass(frozen=True)
class Query(Generic[Request, Answer]):
    """Runs where the database is. Its request and answer are Structs, so they can travel."""

    name: str
    request: type[Request]
    answer: type[Answer]
    run: Callable[[Context, Request], Answer]
    admin_only: bool = False
    writes: bool = False
