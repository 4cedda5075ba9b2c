from collections.abc import Sequence

from jobgpu.analysis.figures import figures_of
from jobgpu.config import Config
from jobgpu.model.assessment import Assessment, Offer
from jobgpu.model.run import Run


def assess(run: Run, config: Config, offers: Sequence[Offer] = ()) -> Assessment:
    return Assessment(run=run, figures=figures_of(run), findings=())
