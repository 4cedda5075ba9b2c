"""The jobs behind a figure: a selection's runs, each with its part of the selection's total."""

import json
from collections.abc import Iterator
from functools import partial

from msgspec import Struct
from msgspec.structs import asdict, replace

from jobgpu.books.charges import shown_charges
from jobgpu.document.table import Cells
from jobgpu.jobs.silence import silences_in
from jobgpu.model.assessment import Silence
from jobgpu.model.job_id import parse_job
from jobgpu.model.selection import Selection
from jobgpu.model.units import moment
from jobgpu.store.query import PAGE_ROWS, Context, Query
from jobgpu.store.runs.chosen import pruned_until
from jobgpu.store.runs.listing import ListedRun, listed_runs
from jobgpu.store.runs.ranking import Ranking, RankRequest
from jobgpu.store.runs.rows import load_run
from jobgpu.store.select import LISTED, run_numbers
from jobgpu.usage.columns import ONLY_IN_USAGE
from jobgpu.usage.query import total_of
from jobgpu.usage.rows import UsageRequest, UsageRow
from jobgpu.usage.sums import UsageQuery


class ListEntry(Struct, frozen=True, kw_only=True):
    """One run, or the selected runs of one array."""

    run: ListedRun
    """With the figures of all of it. Of an array, the task that lost most."""
    part: UsageRow
    """What counts in the selection: the time within its period, of the devices that it names."""
    at_stake: float | None
    """The same of the selected findings' hours, if it selects by a finding."""
    number: int | None
    """Which of its job's runs it is, if the job has several."""
    end: float | None
    """Of the last of its runs, or None while one of them goes on."""
    silences: list[Silence]
    """The nodes that have gone silent in its runs, the longest silent first."""
    lifetime: tuple[float, float] | None
    """The times that tell an array from others that its user has had with the same id."""

    @property
    def identity(self) -> tuple[str, str, float, float]:
        """The same in two answers that list the same runs, though their ages and hours grow."""
        return self.run.cluster, self.run.label, self.run.start, self.part.jobs

    @property
    def array(self) -> int | None:
        """The array's id, if the entry stands for several of its runs."""
        return parse_job(self.run.label).job_id if self.part.jobs > 1 else None

    @property
    def is_cut(self) -> bool:
        """Whether some of a single run lies outside the selection."""
        return not self.array and bool(self.part.gpu_hours < self.run.gpu_hours * (1 - 1e-4))

    @property
    def cells(self) -> Cells:
        """A single run's values for `PART_COLUMNS`, with its part in place of each figure."""
        part = dict(self.part.figures)
        part["efficiency"] = part.get(self.run.efficiency_basis or "")
        listed = (part.get(name, value) for name, value in asdict(self.run).items())
        return [*listed, self.run.gpu_hours, self.at_stake, *map(part.get, ONLY_IN_USAGE)]


class Behind(Struct, frozen=True, kw_only=True):
    """One page of entries. All the pages together add up to the total."""

    entries: list[ListEntry]
    after: tuple[float, int] | None
    """Where it ends, or None on the last page."""


class Sum(Struct, frozen=True):
    """What a selection's entries add up to."""

    total: UsageRow | None
    at_stake: float | None
    notes: list[str]


def _behind(context: Context, request: RankRequest) -> Behind:
    db, selection, rows = context.db, request.selection, min(request.limit, PAGE_ROWS)
    ranked = Ranking(db, context.viewer, request).page(rows + 1)
    page, keys = ranked[:rows], [each.keys[0] for each in ranked[:rows]]
    runs = listed_runs(db, keys, partial(shown_charges, db, context.config))
    sums = UsageQuery(context, UsageRequest(selection=selection), groups=[it.keys for it in page])
    parts = {row.keys["entry"]: row.figures for row in sums.rows()}
    hidden = {} if context.config.accounting.show_job_cost else {"cost": None}
    entries = [
        ListEntry(
            run=run,
            part=UsageRow({}, parts[place] | hidden),
            at_stake=each.at_stake if selection.of_findings else None,
            number=_number(context, run, each.keys[0]) if request.detailed else None,
            end=each.end,
            silences=_silences(context, each.keys) if request.detailed and not each.end else [],
            lifetime=each.lifetime,
        )
        for place, (each, run) in enumerate(zip(page, runs, strict=True))
        if place in parts  # as in the total, a run with no devices is no job
    ]
    return Behind(entries=entries, after=page[-1].place if len(ranked) > rows else None)


def _number(context: Context, run: ListedRun, key: int) -> int | None:
    return run_numbers(context.db, context.viewer, run.cluster, run.label).get(key)


def _silences(context: Context, keys: list[int]) -> list[Silence]:
    """An array can have many tasks on a node, and only the one heard of longest ago is read."""
    sql = f"""SELECT DISTINCT run FROM (
                  SELECT run, min(records.end) FROM runs CROSS JOIN records ON run = runs.id
                  WHERE runs.id IN {LISTED} AND +runs.end IS NULL AND +ending = 'running'
                  GROUP BY node)"""
    runs = (load_run(context.db, key) for key in context.db.column(sql, [json.dumps(keys)]))
    return silences_in(runs, context.config, context.now)


def _rest(request: RankRequest, page: Behind) -> RankRequest | None:
    left = request.limit - len(page.entries)
    return replace(request, limit=left, offset=0, after=page.after) if page.after and left else None


def _sum(context: Context, selection: Selection) -> Sum:
    ranking = Ranking(context.db, context.viewer, RankRequest(selection=selection))
    at_stake = ranking.at_stake() if selection.of_findings else None
    return Sum(total_of(context, selection), at_stake, list(_notes(context, selection)))


def _notes(context: Context, selection: Selection) -> Iterator[str]:
    if until := pruned_until(context.db, selection):
        day = moment(until, context.config.accounting.zone, "%Y-%m-%d")
        yield f"Pruned jobs, up to {day}, can be in the total, and are in no list."


BEHIND = Query("behind", RankRequest, Behind, _behind, rest=_rest)
SUM_BEHIND = Query("sum_behind", Selection, Sum, _sum)
