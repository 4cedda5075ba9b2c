"""The pages of one job, an array, a comparison, a request and an invoice, over HTTP."""

import csv
import html
import io
import re
import time
from decimal import Decimal
from itertools import chain, count

import pytest
from msgspec.structs import replace

from jobgpu.collector.gate import PEER_UID
from jobgpu.demo.outputs import OUT_OF_GPU_MEMORY, errors_in
from jobgpu.document.parts import Commands
from jobgpu.jobs.sections import fixes_of
from jobgpu.model.run import run_of
from jobgpu.model.steps import Step
from jobgpu.store.associations import save_branches
from jobgpu.store.database import open_database
from jobgpu.web import visitors
from jobgpu.web.serve import create_portal
from tests.builders import BUSY, IDLE, START, record_of, summary_of
from tests.collector.server import write_settings
from tests.commands import as_json, jobgpu, words_of
from tests.next_run.runs import HOUR, ran
from tests.reports.jobs import found, settings, store
from tests.stacks.simulated import ITEM, TRAINING, at, job_on_nodes, node_record
from tests.web.crawler import links_in

ADMIN, PROXY, HOST = "bin", 33, "portal.example.org"


class Site:
    """A portal and the commands, on one database."""

    def __init__(self, config):
        self.config = config
        self._client = create_portal(
            visitors.behind_proxy(lambda: config, PROXY, HOST)
        ).test_client()

    def store(self, *runs):
        with open_database(self.config.database, write=True) as db:
            store(db, self.config, *runs)

    def get(self, path, status=200):
        headers = {"Host": HOST, "X-Remote-User": ADMIN}
        reply = self._client.get(path, headers=headers, environ_base={PEER_UID: PROXY})
        assert reply.status_code == status, reply.text
        return reply

    def main(self, path):
        return self.get(path).text.partition("<main")[2]

    def words(self, path):
        spaced = re.sub(r"</(p|td|th|h\d|li|div)>", " ", self.main(path))
        return " ".join(html.unescape(re.sub(r"<[^>]+>", "", spaced)).split())

    def link(self, path, text):
        """Where some words on a page lead."""
        links = re.findall(r'<a [^>]*?href="([^"]+)"[^>]*>(.*?)</a>', self.main(path))
        return html.unescape(next(url for url, x in links if re.sub(r"<[^>]+>", "", x) == text))

    def data(self, path):
        return self.get(f"{path}{'&' if '?' in path else '?'}format=json").json


@pytest.fixture
def site(config, tmp_path, monkeypatch):
    accounting = {"rates": [{"per_gpu_hour": 2.5}], "currency": "EUR", "time_zone": "UTC"}
    monkeypatch.setenv("JOBGPU_CONFIG", str(write_settings(tmp_path, accounting=accounting)))
    return Site(
        settings(database=config.database, accounting=accounting, access={"admins": [ADMIN]})
    )


def running(job_id, **silent_s):
    """A job that began two hours ago, with how long ago each of its nodes last reported."""
    now, whole_s = int(time.time()), 2 * HOUR
    records = tuple(
        record_of(
            summary_of((whole_s - age_s, BUSY), running=True),
            job_id=job_id,
            node=node,
            start=now - whole_s,
            ending="running",
        )
        for node, age_s in silent_s.items()
    )
    return replace(run_of(records[0]), records=records, nodes=tuple(silent_s), alive_at=now)


def test_a_silent_nodes_readings_have_their_age_and_are_not_current(site):
    site.store(running(1, n1=HOUR), running(2, n1=0, n2=HOUR), running(3, n1=0))
    for job, node in ((1, "n1"), (2, "n2")):
        for words in (site.words(f"/jobs/{job}"), words_of("show", job)):
            assert re.search(rf"The last readings from {node} are 1 h( \d min)? old", words)
            assert words.index("The last readings") < words.index("GPU-hours")
            assert "as of" not in words and ("Lately" in words) == (job == 2)
        for data in (site.data(f"/jobs/{job}"), as_json("show", job)):
            (silent,) = data["silent_nodes"]
            assert (silent["node"], silent["reading_age_s"]) == (node, pytest.approx(HOUR, abs=300))
            assert [d["node"] for d in data["devices"] if d["lately"] is None] == [node]
    assert "The last readings" not in site.words("/jobs/3")
    assert site.data("/jobs/3")["silent_nodes"] == []


def test_a_list_calls_silent_the_nodes_that_the_jobs_own_pages_do(site, monkeypatch):
    hangs = running(3, n3=0)
    (record,) = hangs.records
    stale = [replace(s, lately=replace(s.lately, reading_age_s=HOUR)) for s in record.summaries]
    hangs = replace(hangs, records=(replace(record, summaries=tuple(stale)),))
    tasks = (running(5, n5=0), running(6, n6=HOUR))
    array = (replace(run, array_job_id=5, array_task_id=n) for n, run in enumerate(tasks))
    site.store(running(1, n1=HOUR), running(2, n0=0, n2=HOUR), hangs, running(4, n4=0), *array)
    monkeypatch.setattr(time, "time", count(time.time(), 0.1).__next__)  # ages grow within a page
    site = Site(site.config)  # a portal keeps the clock that it began with

    def silent(path):
        return sorted(re.findall(r"The last readings from (.*?) are 1 h", site.words(path)))

    on_their_pages = [node for job in (1, 2, 3, 4, "5_1") for node in silent(f"/jobs/{job}")]
    assert silent("/") == silent("/jobs") == on_their_pages == ["n1", "n2", "n3", "n6"]


@pytest.mark.parametrize("sort", ["end", "gpu_hours", "gpu_hours&reverse=true"])
@pytest.mark.parametrize(("days", "restarts"), [(200, None), (3, 0)])
def test_two_arrays_with_one_id_are_two_rows_which_lead_each_to_its_own(site, days, restarts, sort):
    def array(first_id, tasks, start):
        facts = {"array_job_id": 50, "start": start, "restart_count": restarts}
        return [ran(first_id + n, array_task_id=n, **facts) for n in range(tasks)]

    between = ran(7, summary_of((2.5 * HOUR, BUSY)), start=START + 86400)
    site.store(*array(60, 2, START), between, *array(70, 3, START + days * 86400))
    page = f"/jobs?sort={sort}"
    rows = re.findall(r"an array: \d runs|on 1 GPU", site.words(page))
    expected = ["an array: 3 runs", "on 1 GPU", "an array: 2 runs"]
    assert rows == (expected[::-1] if "reverse" in sort else expected)
    for runs, ids in (("2 runs", {"60", "61"}), ("3 runs", {"70", "71", "72"})):
        assert {row["job_id"] for row in site.data(site.link(page, runs))} == ids
    downloads = [
        site.get(f"{url}&format=csv").text
        for url, words, _ in links_in(site.main(page))
        if words == "50 train"
    ]
    assert sorted(len(list(csv.DictReader(io.StringIO(text)))) for text in downloads) == [2, 3]


def test_an_array_whose_task_ran_again_is_one_row(site):
    first, again = requeued(1, array_job_id=1, array_task_id=0)
    site.store(first, again, ran(2, array_job_id=1, array_task_id=1, restart_count=0))
    for sort in ("end", "gpu_hours"):
        assert re.findall(r"an array: (\d)", site.words(f"/jobs?sort={sort}")) == ["3"]


def requeued(job_id, **facts):
    """Its first run is preempted after half an hour, and its second completes in one."""
    half = summary_of((HOUR / 2, BUSY))
    return (
        ran(job_id, half, start=START, state="PREEMPTED", restart_count=0, **facts),
        ran(job_id, start=START + HOUR, restart_count=1, **facts),
    )


def test_ticked_jobs_have_the_earliest_as_their_base_and_typed_ones_their_order(site):
    site.store(ran(9, start=START), ran(5, start=START + 5 * HOUR), ran(7, start=START + 9 * HOUR))

    def order(path):
        return [run["label"] for run in site.data(path)["runs"]]

    for ticked in ("job=7&job=5&job=9", "job=5&job=9&job=7"):
        path = f"/compare?{ticked}&order=start"
        assert order(path) == ["9", "5", "7"]
        assert order(site.link(path, "Turn the order round")) == ["7", "5", "9"]
    assert order("/compare?job=7&job=9") == ["7", "9"]
    assert [run["label"] for run in as_json("compare", 7, 9)["runs"]] == ["7", "9"]


def test_two_runs_of_a_requeued_job_can_be_compared(site):
    site.store(*requeued(1))
    path = site.link("/jobs/1", "jobgpu compare 1@1 1@2")
    for data in (site.data(path), as_json("compare", "1@1", "1@2")):
        assert [run["state"] for run in data["runs"]] == ["PREEMPTED", "COMPLETED"]
    for words in (site.words(path), words_of("compare", "1@1", "1")):
        assert "Jobs 1@1, 1@2" in words and "Job 1@1 did not run to its end" in words
        assert "left out here" not in words
    assert site.data(site.link(path, "Job 1@1"))["state"] == "PREEMPTED"


@pytest.mark.parametrize(
    ("run", "why"), [("1@3", "no run 3"), ("1@0", "no run"), ("1@x", "no run")]
)
def test_a_run_that_a_job_does_not_have_is_refused(site, run, why):
    site.store(*requeued(1))
    assert why in site.get(f"/compare?job={run}&job=1", 400).text
    assert why in words_of("compare", run, "1", status=1 if run == "1@3" else 2)


def test_each_run_of_a_requeued_job_leads_to_the_other_and_to_its_own_steps(site):
    first, second = requeued(1)
    steps = tuple(
        Step(str(n), f"part{n}", int(START) + 600 * n, int(START) + 600 * n + 600) for n in (0, 1)
    )
    site.store(replace(first, steps=steps), second)
    earlier = site.link("/jobs/1", "1@1")
    assert site.data(earlier)["state"] == as_json("show", "1@1")["state"] == "PREEMPTED"
    assert site.data("/jobs/1@1")["state"] == "PREEMPTED"
    assert site.data(site.link(earlier, "1@2"))["state"] == "COMPLETED"
    assert "Step 1.1: part1" in site.words(site.link(earlier, "1"))
    assert "Other runs with this id" not in site.words("/jobs/1")


def test_another_job_with_the_same_id_is_a_link(site):
    site.store(ran(1, start=START, user="bob"), ran(1, start=START + 100 * 24 * HOUR))
    assert site.data(site.link("/jobs/1", "jobgpu show 1 --run 1"))["user"] == "bob"


def test_an_invoice_leads_to_its_runs_and_to_the_invoices_below(site):
    again = ran(1, start=START + 2 * HOUR, restart_count=1)
    site.store(ran(1, start=START, state="REQUEUED"), again, ran(2, start=START, account="optics"))
    with open_database(site.config.database, write=True) as db:
        save_branches(db, {"optics": {"physics"}, "physics": {"root"}})
    month = time.strftime("%Y-%m", time.gmtime(START))
    url = f"/accounts/physics/invoice?month={month}&by=job"
    links = {words: link for link, words, _ in links_in(site.get(url).text)}
    assert links["optics"] == url.replace("physics", "optics")
    assert [links[f"1@{n}"] for n in (1, 2)] == [f"/jobs/1?cluster=lab&run={n}" for n in (1, 2)]
    wholes = [(x["invoice_total"], x["currency"]) for x in site.get(f"{url}&format=json").json]
    assert wholes == [(5, "EUR")] * 2
    assert "no parameter `user`" in site.get(f"{url}&user=alice", 400).text


def test_the_download_of_a_queue_that_is_not_known_says_why(site):
    site.store(ran(1))
    assert "The queue is not known. The collector" in site.get("/queue?format=csv", 404).text


def test_an_invoice_downloads_with_its_total_currency_number_and_status(site):
    site.store(ran(1, start=START), ran(2, start=START + 2 * HOUR))
    month = time.strftime("%Y-%m", time.gmtime(START))

    def rows(status):
        text = site.get(f"/accounts/physics/invoice?month={month}&by=job&format=csv").text
        printed = jobgpu("invoice", "physics", "--month", month, "--by", "job", "--format", "csv")
        *items, total = table = list(csv.DictReader(io.StringIO(text)))
        assert table == list(csv.DictReader(io.StringIO(printed.stdout)))
        assert text.startswith(
            "kind,month,account,job,user,description,hours,unit,unit_price,amount,"
        )
        assert (total["kind"], total["amount"]) == ("total", "5.00")
        assert sum(Decimal(item["amount"]) for item in items) == 5
        assert {(x["invoice"], x["currency"], x["status"]) for x in table} == {
            (f"{month}-physics", "EUR", status)
        }

    rows("draft")
    jobgpu("month", "close", month)
    rows("issued")


def task(number, state="COMPLETED", later_s=0, **facts):
    summary = summary_of((HOUR, IDLE if state == "FAILED" else BUSY))
    place = {"array_job_id": 10, "array_task_id": number, "start": START + later_s}
    run = ran(10 + number, summary, state=state, **place, **facts)
    log = errors_in(OUT_OF_GPU_MEMORY, ("n1",)) if state == "FAILED" else None
    return replace(run, records=(replace(run.records[0], log=log),))


def test_an_arrays_failed_tasks_are_those_whose_last_run_failed(site):
    again = task(1, later_s=2 * HOUR, restart_count=1)
    site.store(task(0, "FAILED"), task(1, "FAILED", restart_count=0), again, task(2, "FAILED"))
    words = site.words("/jobs/10")
    assert "2 of 3 tasks ran out of GPU memory. In 10_0:" in words
    assert "--array=0,2 " in words and "10_1@1 ran again" in words
    for text in ("Those that failed", "2 FAILED", "2 tasks"):
        listed = site.data(site.link("/jobs/10", text))
        assert sorted(run["label"] for run in listed) == ["10_0", "10_2"], text
    assert site.data(site.link("/jobs/10", "10_1@1"))["state"] == "FAILED"


def test_the_rank_and_its_line_come_straight_after_the_verdict_and_only_there_in_full(site):
    work, upload = (300, "llm_training", TRAINING), at(21, file="upload.py", function="send")
    waits, stuck = [work, (600, "nccl_wait", {ITEM: 1})], [work, (600, "holds_memory", {upload: 1})]
    site.store(job_on_nodes(node_record(waits, waits, stuck), state="TIMEOUT"))
    for words in (site.words("/jobs/1"), words_of("show", 1)):
        assert "hung. Rank 2 on n1 stopped in upload.py:21 (send)." in words
        assert words.count("stopped in upload.py:21") == 1


def test_the_requests_block_holds_only_what_goes_into_a_script(site):
    site.store(ran(1))
    (block,) = re.findall(r"<pre[^>]*>(.*?)</pre>", site.main("/jobs/1/advice"), re.DOTALL)
    advice = as_json("advise", 1)
    assert html.unescape(re.sub(r"<[^>]+>", "", block)).strip() == advice["sbatch"].strip()
    words = site.words("/jobs/1/advice")
    assert advice["lines"] and all(line["reason"] in words for line in advice["lines"])


def test_a_request_and_what_ends_a_job_are_each_a_block_of_their_own():
    blocks = [["#SBATCH --mem=9G", "#SBATCH --time=9"], ["export A=1", "srun a"], ["scancel 1"]]
    (finding,) = found(ran(1, summary_of((HOUR, IDLE)))).values()
    fixes = fixes_of(replace(finding, commands=tuple(chain(*blocks))))
    assert [each.lines for each in fixes if isinstance(each, Commands)] == blocks


def test_a_link_leads_to_the_job_on_its_own_cluster(site):
    idle = summary_of((2 * HOUR, IDLE))
    site.store(ran(3, idle, start=START), ran(3, cluster="b", start=START + HOUR))
    period = f"since={int(START)}&until={int(START + 9 * HOUR)}"
    worst = site.link(f"/users/alice?{period}", "3")
    assert (site.data(worst)["cluster"], site.data("/jobs/3")["cluster"]) == ("lab", "b")
    assert "on lab," in site.words("/jobs") and "on b," in site.words("/jobs")
    ticked = "&".join(f"job={x}" for x in re.findall(r'"job" value="(.+?)"', site.main("/jobs")))
    assert [run["cluster"] for run in site.data(f"/compare?{ticked}")["runs"]] == ["b", "lab"]


def test_jobs_with_this_name_have_just_that_name(site):
    names = ("a,b", "a", "x*", "xyz", "-", None, '"q"', "q")
    site.store(*(ran(n, name=name) for n, name in enumerate(names, 1)))
    for job in (1, 3, 5, 7):
        for path, words in ("", "Jobs with this name"), ("@1/advice", "The jobs behind it"):
            listed = site.data(site.link(f"/jobs/{job}{path}", words))
            assert [row["label"] for row in listed] == [str(job)]


@pytest.mark.parametrize(("typed", "status"), [("abc", 400), ("99", 404)])
def test_a_wrong_id_to_compare_keeps_the_form(site, typed, status):
    site.store(ran(1))
    page = site.get(f"/compare?job=1&job={typed}", status).text
    assert 'value="1"' in page and f'value="{typed}"' in page
    assert typed in re.search(r'role="alert">(.*?)<', page)[1]
