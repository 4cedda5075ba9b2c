import msgspec

from jobgpu.analysis.excuses import Excuse
from jobgpu.store.database import Database


def load_excuses(db: Database) -> list[Excuse]:
    return [
        msgspec.structs.replace(msgspec.json.decode(body, type=Excuse), id=number)
        for number, body in db.execute("SELECT id, body FROM excuses ORDER BY id")
    ]


def insert_excuse(db: Database, excuse: Excuse) -> Excuse:
    """The runs that it covers are to be touched in the same change."""
    body = msgspec.json.encode(excuse).decode()
    number = db.execute("INSERT INTO excuses (body) VALUES (?)", [body]).lastrowid
    return msgspec.structs.replace(excuse, id=number)


def delete_excuse(db: Database, number: int) -> None:
    db.execute("DELETE FROM excuses WHERE id = ?", [number])
