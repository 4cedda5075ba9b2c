"""The lists of jobs. Each is the jobs behind some figure, and adds up to it."""

from collections.abc import Iterator
from typing import Annotated, Any

from flask import Blueprint, Response
from msgspec import Meta
from msgspec.structs import replace
from werkzeug.exceptions import BadRequest

from jobgpu.client.filters import Filters
from jobgpu.config import Config
from jobgpu.document.links import between
from jobgpu.document.parts import Document
from jobgpu.document.table import json_objects
from jobgpu.jobs.behind import BEHIND, SUM_BEHIND, Behind, ListEntry
from jobgpu.jobs.listing import LIST
from jobgpu.jobs.sections import marked
from jobgpu.jobs.silence import silence_sentence
from jobgpu.model.job_id import JobRef, run_label
from jobgpu.model.money import figure
from jobgpu.model.selection import NONE, Selection
from jobgpu.overview.list_head import list_head
from jobgpu.store.runs.listing import ListRequest
from jobgpu.store.runs.ranking import Rank, RankRequest
from jobgpu.usage.columns import PART_COLUMNS
from jobgpu.usage.narrowing import within
from jobgpu.web.form import OF_JOBS, chosen
from jobgpu.web.page import View, given, here, linker, page, respond, visit
from jobgpu.web.tabs import tabs_of

MOST_DOWNLOADED = 100_000
_PAGE_ROWS = 50
_MOST_RUNNING = 20
_WIDGET_ROWS = 5

routes = Blueprint("lists", __name__)


class _JobList(Filters, frozen=True, kw_only=True):
    sort: Rank = "end"
    reverse: bool = False
    page: Annotated[int, Meta(ge=1, le=1000)] = 1


@routes.get("/")
def home() -> Response:
    """The visitor's running and recent jobs."""
    filters, selection = chosen(_JobList, OF_JOBS, None)
    return respond(_list_view(filters, _narrowed_to_own(selection), at_home=not given()))


@routes.get("/jobs")
def jobs() -> Response:
    """All the jobs that the visitor may see, filtered, sorted and in pages."""
    return respond(_list_view(*chosen(_JobList, (*OF_JOBS, "model", "node"), None), at_home=False))


@routes.get("/widget")
def widget() -> Response:
    """The visitor's latest few jobs, for a frame on another page."""
    own = Selection(users=(visit().viewer.user or "",))
    runs = visit().ask(LIST, ListRequest(selection=own, limit=_WIDGET_ROWS)).runs
    return page(View(template="web/widget.html", values=lambda: {"runs": runs}))


def _narrowed_to_own(selection: Selection) -> Selection:
    """Narrows a selection to the visitor's jobs, unless they have none and may see others'."""
    viewer = visit().viewer
    own = ListRequest(selection=Selection(users=(viewer.user or "",)), limit=1)
    others = viewer.sees_all or viewer.accounts
    if selection.users or (others and not visit().ask(LIST, own).runs):
        return selection
    return replace(selection, users=own.selection.users)


def _list_view(filters: _JobList, selection: Selection, *, at_home: bool) -> View:
    request = RankRequest(selection=selection, sort=filters.sort, reverse=filters.reverse)
    shown = replace(request, arrays_as_one=not selection.jobs, detailed=True, limit=_PAGE_ROWS)
    own = selection.users == (visit().viewer.user,)
    running = Behind(entries=[], after=None)
    if at_home:
        now = replace(shown, selection=replace(selection, running=True), limit=_MOST_RUNNING)
        running = visit().ask(BEHIND, now)

    def document(config: Config) -> Document:
        title, summed = "My jobs" if own else "Jobs", visit().ask(SUM_BEHIND, selection)
        return list_head(title, summed, selection, config)

    def values() -> dict[str, Any]:
        found = visit().ask(BEHIND, replace(shown, offset=(filters.page - 1) * _PAGE_ROWS))
        above = {each.identity for each in running.entries}
        return {
            "title": "My jobs" if own else "Jobs",
            "own": own,
            "running": running.entries,
            "all_running": running.after and linker().to_jobs("", now.selection).url,
            "entries": [each for each in found.entries if each.identity not in above],
            "selection": selection,
            "filters": filters,
            "tasks_of": lambda entry: _tasks_of(entry, selection, filters.sort),
            "run_label": run_label,
            "between": between,
            "silence_sentence": silence_sentence,
            "marked": marked,
            "figure": figure,
            "currency": visit().config.accounting.currency,
            "earlier": here(page=filters.page - 1) if filters.page > 1 else None,
            "later": here(page=filters.page + 1) if found.after else None,
        }

    return View(
        document=None if at_home else document,
        template="web/jobs.html",
        values=values,
        tables={"jobs": lambda: download_of(request)},
        tabs=tabs_of(selection),
        live=bool(running.entries),
    )


def _tasks_of(entry: ListEntry, selection: Selection, sort: Rank) -> str | None:
    """The address of the runs that an array's row stands for."""
    run, array = entry.run, (JobRef(entry.array or 0),)
    tasks = replace(selection, jobs=array, clusters=(run.cluster,), users=(run.user or NONE,))
    tasks = within(tasks, *entry.lifetime) if entry.lifetime else tasks
    return linker().to_jobs("", tasks, "jobs" if sort == "end" else sort).url


def download_of(request: RankRequest) -> list[dict[str, Any]]:
    """Every run of a selection with its part, or an error if they are too many: never a few."""
    total = visit().ask(SUM_BEHIND, request.selection).total
    if total and total.jobs > MOST_DOWNLOADED:
        raise BadRequest(
            f"These are {total.jobs:,} jobs, and a download has at most {MOST_DOWNLOADED:,}. "
            "Choose fewer, or use `jobgpu list --truncate --format csv`, which has no limit."
        )
    entries = _every_entry(replace(request, limit=2 * MOST_DOWNLOADED))
    return list(json_objects(PART_COLUMNS, (each.cells for each in entries)))


def _every_entry(first: RankRequest) -> Iterator[ListEntry]:
    request: RankRequest | None = first
    while request:
        yield from (found := visit().ask(BEHIND, request)).entries
        request = BEHIND.rest(request, found)
