"""What a pass does once the records are stored. A node that is its own collector does it too."""

from jobgpu.collector.js1 import write_comments
from jobgpu.collector.passes import Step
from jobgpu.collector.reconcile import reconcile
from jobgpu.mail.passes import mail_pass

STEPS: dict[str, Step] = {
    "reconciling": reconcile,
    "job comments": write_comments,
    "mail": mail_pass,
}
