"""What to request next time: as lines for a script, as a document, and as JSON."""

from collections.abc import Iterator
from typing import Any

from msgspec import to_builtins

from jobgpu.config import Config
from jobgpu.document.escaping import printable
from jobgpu.document.links import Links
from jobgpu.document.parts import (
    Block,
    Bullets,
    Cell,
    Commands,
    Document,
    Heading,
    Section,
    Span,
    Table,
)
from jobgpu.document.terminal import PLAIN, Style, wrapped
from jobgpu.jobs.job_json import SCHEMA
from jobgpu.jobs.pipeline_advice import Passage, pipeline_passages
from jobgpu.jobs.sections import SIMULATED
from jobgpu.model.units import plural
from jobgpu.next_run.advice import Advice, AdviceAnswer
from jobgpu.usage.query import SIMULATED as SIMULATED_NOTE

_INDENT = "  "
_PLACES = {"nextflow": "nextflow.config", "snakemake": "your Snakemake profile's config.yaml"}


def as_script(answer: AdviceAnswer, style: Style) -> str:
    """What `advise` prints. All but the request is comments, so it can be pasted as it is."""
    mark = "//" if _workflow(answer) == "nextflow" else "#"
    purpose, *notes = _opening(answer)
    opening = [purpose, *([SIMULATED_NOTE] if _is_simulated(answer) else []), *notes]
    lines = []
    for passage in [Passage(opening, []), *_passages(answer)]:
        indent, width = _INDENT * passage.depth, min(80, style.width)
        for reason in passage.reasons:
            plain, lead = printable(reason, unicode=style.unicode), f"{indent}{mark} "
            lines.append(style.paint(wrapped(plain, width, lead, lead), "dim"))
        lines += (style.paint(indent + printable(line), "bold") for line in passage.lines)
    return "".join(f"{line}\n" for line in lines)


def advice_document(answer: AdviceAnswer, config: Config) -> Document:
    """The same for a page: one block that holds only the request, and then the reasons."""
    (purpose, *notes), passages = _opening(answer), list(_passages(answer))
    lines = [_INDENT * each.depth + line for each in passages for line in each.lines]
    request: list[Block] = [Commands(lines), *([Bullets(notes)] if notes else [])]
    reasons: list[list[Cell]] = [
        [_code(each), " ".join(each.reasons)] for each in passages if each.reasons
    ]
    links = Links(config.portal.url)
    own = answer.advice
    return Document(
        title="What to request next time",
        about=[purpose],
        banner=SIMULATED if _is_simulated(answer) else None,
        blocks=[
            Section("" if answer.processes else "For your job script", request),
            *([Section("Why", [Table([Heading(), Heading()], reasons)])] if reasons else []),
        ],
        url=links.url_of("jobs", own.latest, "advice", cluster=own.cluster) if own else None,
        footer=config.report.footer,
    )


def answer_data(answer: AdviceAnswer) -> dict[str, Any]:
    """What `advise --format json` prints. A pipeline adds `processes` and its `configuration`."""
    data = _advice_json(answer.advice) if answer.advice else {}
    if not answer.processes:
        return data
    processes = list(map(_advice_json, answer.processes))
    return data | {"processes": processes, "configuration": as_script(answer, PLAIN)}


def _advice_json(advice: Advice) -> dict[str, Any]:
    block = "".join(f"{line.text}\n" for line in advice.lines)
    return {"schema": SCHEMA, **to_builtins(advice), "sbatch": block}


def _workflow(answer: AdviceAnswer) -> str | None:
    return answer.processes[0].workflow if answer.processes else None


def _is_simulated(answer: AdviceAnswer) -> bool:
    return any(each and each.simulated for each in [answer.advice, *answer.processes])


def _opening(answer: AdviceAnswer) -> Iterator[str]:
    """What the request is for, and then what to know before using it."""
    if workflow := _workflow(answer):
        yield f"For {_PLACES[workflow]}. Larger inputs will need more."
        if answer.more_processes:
            yield f"{answer.more_processes:,} more, with less GPU time, are left out."
    elif advice := answer.advice:
        work = f"For {advice.name}, from" if advice.name else "From"
        runs = f"{plural(advice.runs, 'run')} up to " if advice.runs > 1 else ""
        yield f"{work} {runs}job {advice.latest}. Larger inputs will need more."
        yield from advice.notes


def _passages(answer: AdviceAnswer) -> Iterator[Passage]:
    if answer.processes:
        yield from pipeline_passages(answer.processes)
    elif answer.advice:
        for line in answer.advice.lines:
            yield Passage([line.reason] if line.reason else [], [line.text])


def _code(passage: Passage) -> Span:
    """Names a passage beside its reasons. A process's own line heads those that follow."""
    text = ", ".join(passage.lines).removeprefix("#SBATCH ").removesuffix(" {")
    return Span(text, "strong" if passage.depth == 1 else "code")
