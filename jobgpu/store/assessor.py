from collections.abc import Callable
from functools import partial

from jobgpu.analysis.assess import assess
from jobgpu.config import Config
from jobgpu.model.assessment import Assessment
from jobgpu.model.run import Run
from jobgpu.store.database import Database
from jobgpu.store.excuses import load_excuses
from jobgpu.store.offers import load_offers


def assessor(db: Database, config: Config) -> Callable[[Run], Assessment]:
    """`assess`, with the devices that the site offers and the excuses that its admins have made."""
    return partial(assess, config=config, offers=load_offers(db), excuses=load_excuses(db))
