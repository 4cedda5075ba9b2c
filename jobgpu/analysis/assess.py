from collections.abc import Sequence

from jobgpu.analysis.excuses import Excuse, with_excuses
from jobgpu.analysis.figures import figures_of
from jobgpu.analysis.findings import findings_of
from jobgpu.analysis.findings.case import case_of
from jobgpu.config import Config
from jobgpu.model.assessment import Assessment, Offer
from jobgpu.model.run import Run


def assess(
    run: Run, config: Config, offers: Sequence[Offer] = (), excuses: Sequence[Excuse] = ()
) -> Assessment:
    figures = figures_of(run)
    findings = findings_of(case_of(run, figures, config, offers))
    return with_excuses(Assessment(run=run, figures=figures, findings=findings), excuses)
