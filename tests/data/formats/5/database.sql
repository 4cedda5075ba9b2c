BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'jobgpu','1','2026-12-30 06:02:47.261911+00:00');
INSERT INTO "_sqlite_migrations" VALUES(2,'jobgpu','2','2026-12-30 06:02:47.263753+00:00');
INSERT INTO "_sqlite_migrations" VALUES(3,'jobgpu','3','2026-12-30 06:02:47.267745+00:00');
INSERT INTO "_sqlite_migrations" VALUES(4,'jobgpu','4','2026-12-30 06:02:47.281089+00:00');
INSERT INTO "_sqlite_migrations" VALUES(5,'jobgpu','5','2026-12-30 06:02:47.292385+00:00');
CREATE TABLE agents (
    cluster TEXT NOT NULL,
    node TEXT NOT NULL,
    body TEXT NOT NULL,  -- JSON
    PRIMARY KEY (cluster, node)
) WITHOUT ROWID;
CREATE TABLE branches (
    above TEXT NOT NULL,
    below TEXT NOT NULL,
    PRIMARY KEY (above, below)
) WITHOUT ROWID;
CREATE TABLE closed_months (
    month TEXT PRIMARY KEY,
    closed_at REAL NOT NULL,
    closed_by TEXT,
    currency TEXT NOT NULL,
    rates TEXT NOT NULL  -- JSON
, digits INTEGER) WITHOUT ROWID;
CREATE TABLE commented_runs (
    start REAL NOT NULL,
    job_id INTEGER NOT NULL,
    cluster TEXT NOT NULL,
    end REAL NOT NULL,
    PRIMARY KEY (start, job_id, cluster)
) WITHOUT ROWID;
CREATE TABLE credits (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    month TEXT NOT NULL,
    cluster TEXT,
    account TEXT,
    user TEXT,
    job TEXT,  -- its label
    job_start REAL,  -- which tells it from another job with that id
    amount REAL NOT NULL,
    reason TEXT NOT NULL,
    made_at REAL NOT NULL,
    made_by TEXT,
    removed_at REAL
);
CREATE TABLE demand_peaks (
    day REAL NOT NULL,
    cluster TEXT NOT NULL,
    gres_type TEXT NOT NULL,
    partition TEXT NOT NULL,
    allocated REAL NOT NULL,
    demand REAL NOT NULL,
    PRIMARY KEY (day, cluster, gres_type, partition)
) WITHOUT ROWID;
CREATE TABLE device_figures (
    run INTEGER NOT NULL,
    position INTEGER NOT NULL,
    node TEXT,
    device TEXT,  -- the UUID
    minor INTEGER,
    model TEXT,  -- or else the GRES type
    mig_profile TEXT,
    parent_uuid TEXT,
    share REAL NOT NULL,
    source TEXT,
    memory_peak_bytes INTEGER,
    memory_total_bytes INTEGER,
    tensor_active REAL,
    power_w REAL,
    temperature_peak_c REAL,
    suspect INTEGER NOT NULL,
    first_of INTEGER NOT NULL, "device_hours" REAL NOT NULL DEFAULT 0, "wasted_gpu_hours" REAL NOT NULL DEFAULT 0, "excused_gpu_hours" REAL NOT NULL DEFAULT 0, "gpu_util_hours" REAL NOT NULL DEFAULT 0, "gpu_util_sum" REAL NOT NULL DEFAULT 0, "sm_active_hours" REAL NOT NULL DEFAULT 0, "sm_active_sum" REAL NOT NULL DEFAULT 0, "energy_kwh" REAL NOT NULL DEFAULT 0, "energy_gpu_hours" REAL NOT NULL DEFAULT 0, "estimated_energy_kwh" REAL NOT NULL DEFAULT 0, "simulated_gpu_hours" REAL NOT NULL DEFAULT 0, "throttled_power_hours" REAL NOT NULL DEFAULT 0, "throttled_thermal_hours" REAL NOT NULL DEFAULT 0, "throttled_hardware_hours" REAL NOT NULL DEFAULT 0, "throttle_known_hours" REAL NOT NULL DEFAULT 0, "ecc_known_hours" REAL NOT NULL DEFAULT 0, "ecc_uncorrected" REAL NOT NULL DEFAULT 0, "xids" REAL NOT NULL DEFAULT 0, "active" REAL NOT NULL DEFAULT 0, "underused" REAL NOT NULL DEFAULT 0, "running" REAL NOT NULL DEFAULT 0, "held" REAL NOT NULL DEFAULT 0, "empty" REAL NOT NULL DEFAULT 0, "idle" REAL NOT NULL DEFAULT 0, "unmeasured" REAL NOT NULL DEFAULT 0, "blamed_gpu_hours" REAL NOT NULL DEFAULT 0, "hung_gpu_hours" REAL NOT NULL DEFAULT 0,  -- the groupings in which this row counts its run: totals/counting.py
    PRIMARY KEY (run, position)
) WITHOUT ROWID;
INSERT INTO "device_figures" VALUES(1,0,'n1','GPU-test-0',0,'NVIDIA H100 80GB HBM3',NULL,NULL,1.0,'nvml',60000000000,85520809984,NULL,266.667,NULL,0,511,1.0,6.66666666666666629659e-01,0.0,1.0,0.333333,1.0,0.3,2.66666666666666662965e-01,1.0,0.0,1.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,0.3,3.33333333333333328707e-02,0.0,6.66666666666666629659e-01,0.0,0.0,0.0,0.0,0.0);
CREATE TABLE "device_totals" (span TEXT NOT NULL DEFAULT '', period TEXT NOT NULL DEFAULT '', cluster TEXT NOT NULL DEFAULT '', node TEXT NOT NULL DEFAULT '', device TEXT NOT NULL DEFAULT '', minor  NOT NULL DEFAULT '', model TEXT NOT NULL DEFAULT '', mig_profile TEXT NOT NULL DEFAULT '', first_of INTEGER NOT NULL DEFAULT '', pruned INTEGER NOT NULL DEFAULT '', started INTEGER NOT NULL, carried INTEGER NOT NULL, device_hours REAL NOT NULL DEFAULT 0, wasted_gpu_hours REAL NOT NULL DEFAULT 0, excused_gpu_hours REAL NOT NULL DEFAULT 0, gpu_util_hours REAL NOT NULL DEFAULT 0, gpu_util_sum REAL NOT NULL DEFAULT 0, sm_active_hours REAL NOT NULL DEFAULT 0, sm_active_sum REAL NOT NULL DEFAULT 0, energy_kwh REAL NOT NULL DEFAULT 0, energy_gpu_hours REAL NOT NULL DEFAULT 0, estimated_energy_kwh REAL NOT NULL DEFAULT 0, simulated_gpu_hours REAL NOT NULL DEFAULT 0, throttled_power_hours REAL NOT NULL DEFAULT 0, throttled_thermal_hours REAL NOT NULL DEFAULT 0, throttled_hardware_hours REAL NOT NULL DEFAULT 0, throttle_known_hours REAL NOT NULL DEFAULT 0, ecc_known_hours REAL NOT NULL DEFAULT 0, ecc_uncorrected REAL NOT NULL DEFAULT 0, xids REAL NOT NULL DEFAULT 0, active REAL NOT NULL DEFAULT 0, underused REAL NOT NULL DEFAULT 0, running REAL NOT NULL DEFAULT 0, held REAL NOT NULL DEFAULT 0, empty REAL NOT NULL DEFAULT 0, idle REAL NOT NULL DEFAULT 0, unmeasured REAL NOT NULL DEFAULT 0, blamed_gpu_hours REAL NOT NULL DEFAULT 0, hung_gpu_hours REAL NOT NULL DEFAULT 0, PRIMARY KEY (span, period, cluster, node, device, minor, model, mig_profile, first_of, pruned)) WITHOUT ROWID;
INSERT INTO "device_totals" VALUES('day','2026-09-21','lab','n1','GPU-test-0',0,'NVIDIA H100 80GB HBM3','',496,0,1,0,1.0,6.66666666977107524871e-01,0.0,1.0,3.33332999609410762786e-01,1.0,2.99999999813735485076e-01,2.66666666604578495025e-01,1.0,0.0,1.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,2.99999999813735485076e-01,3.33333332091569900512e-02,0.0,6.66666666977107524871e-01,0.0,0.0,0.0,0.0,0.0);
INSERT INTO "device_totals" VALUES('month','2026-09','lab','n1','GPU-test-0',0,'NVIDIA H100 80GB HBM3','',496,0,1,0,1.0,6.66666666977107524871e-01,0.0,1.0,3.33332999609410762786e-01,1.0,2.99999999813735485076e-01,2.66666666604578495025e-01,1.0,0.0,1.0,0.0,0.0,0.0,0.0,0.0,0.0,0.0,2.99999999813735485076e-01,3.33333332091569900512e-02,0.0,6.66666666977107524871e-01,0.0,0.0,0.0,0.0,0.0);
CREATE TABLE erasures (
    pseudonym TEXT PRIMARY KEY,
    salt BLOB NOT NULL,
    digest BLOB NOT NULL,
    at REAL NOT NULL,
    keeps_job_names INTEGER NOT NULL
);
CREATE TABLE excuses (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    body TEXT NOT NULL  -- JSON
);
CREATE TABLE "finding_totals" (span TEXT NOT NULL DEFAULT '', period TEXT NOT NULL DEFAULT '', user TEXT NOT NULL DEFAULT '', account TEXT NOT NULL DEFAULT '', cluster TEXT NOT NULL DEFAULT '', partition TEXT NOT NULL DEFAULT '', qos TEXT NOT NULL DEFAULT '', state TEXT NOT NULL DEFAULT '', reservation TEXT NOT NULL DEFAULT '', failure TEXT NOT NULL DEFAULT '', model TEXT NOT NULL DEFAULT '', mig_profile TEXT NOT NULL DEFAULT '', finding TEXT NOT NULL DEFAULT '', first_of INTEGER NOT NULL DEFAULT '', pruned INTEGER NOT NULL DEFAULT '', started INTEGER NOT NULL, carried INTEGER NOT NULL, device_hours REAL NOT NULL DEFAULT 0, wasted_gpu_hours REAL NOT NULL DEFAULT 0, excused_gpu_hours REAL NOT NULL DEFAULT 0, gpu_util_hours REAL NOT NULL DEFAULT 0, gpu_util_sum REAL NOT NULL DEFAULT 0, sm_active_hours REAL NOT NULL DEFAULT 0, sm_active_sum REAL NOT NULL DEFAULT 0, energy_kwh REAL NOT NULL DEFAULT 0, energy_gpu_hours REAL NOT NULL DEFAULT 0, estimated_energy_kwh REAL NOT NULL DEFAULT 0, simulated_gpu_hours REAL NOT NULL DEFAULT 0, active REAL NOT NULL DEFAULT 0, underused REAL NOT NULL DEFAULT 0, running REAL NOT NULL DEFAULT 0, held REAL NOT NULL DEFAULT 0, empty REAL NOT NULL DEFAULT 0, idle REAL NOT NULL DEFAULT 0, unmeasured REAL NOT NULL DEFAULT 0, blamed_gpu_hours REAL NOT NULL DEFAULT 0, hung_gpu_hours REAL NOT NULL DEFAULT 0, gpu_hours_at_stake REAL NOT NULL DEFAULT 0, PRIMARY KEY (span, period, user, account, cluster, partition, qos, state, reservation, failure, model, mig_profile, finding, first_of, pruned)) WITHOUT ROWID;
INSERT INTO "finding_totals" VALUES('day','2026-09-21','alice','physics','lab','gpu','','','','','NVIDIA H100 80GB HBM3','','idle_tail',15,0,1,0,1.0,6.66666666977107524871e-01,0.0,1.0,3.33332999609410762786e-01,1.0,2.99999999813735485076e-01,2.66666666604578495025e-01,1.0,0.0,1.0,2.99999999813735485076e-01,3.33333332091569900512e-02,0.0,6.66666666977107524871e-01,0.0,0.0,0.0,0.0,0.0,6.66666666977107524871e-01);
INSERT INTO "finding_totals" VALUES('month','2026-09','alice','physics','lab','gpu','','','','','NVIDIA H100 80GB HBM3','','idle_tail',15,0,1,0,1.0,6.66666666977107524871e-01,0.0,1.0,3.33332999609410762786e-01,1.0,2.99999999813735485076e-01,2.66666666604578495025e-01,1.0,0.0,1.0,2.99999999813735485076e-01,3.33333332091569900512e-02,0.0,6.66666666977107524871e-01,0.0,0.0,0.0,0.0,0.0,6.66666666977107524871e-01);
CREATE TABLE gres_kinds (
    cluster TEXT NOT NULL,
    node TEXT NOT NULL,
    gres_type TEXT NOT NULL,
    model TEXT NOT NULL,
    mig_profile TEXT,
    share REAL NOT NULL,
    PRIMARY KEY (cluster, node, gres_type)
) WITHOUT ROWID;
INSERT INTO "gres_kinds" VALUES('lab','n1','','NVIDIA H100 80GB HBM3',NULL,1.0);
CREATE TABLE guard_decisions (
    id INTEGER PRIMARY KEY,
    at REAL NOT NULL,
    cluster TEXT NOT NULL,
    job_id INTEGER NOT NULL,
    label TEXT NOT NULL,
    start REAL NOT NULL,
    user TEXT,
    account TEXT,
    action TEXT NOT NULL,
    reason TEXT NOT NULL,
    message TEXT NOT NULL,
    dry_run INTEGER NOT NULL,
    simulated INTEGER NOT NULL,
    evidence TEXT NOT NULL  -- JSON: one object for each device
);
CREATE TABLE holdings (
    cluster TEXT NOT NULL,
    node TEXT NOT NULL,
    model TEXT NOT NULL,
    mig_profile TEXT NOT NULL,
    first_seen REAL NOT NULL,
    last_seen REAL NOT NULL,
    PRIMARY KEY (cluster, node, model, mig_profile)
) WITHOUT ROWID;
INSERT INTO "holdings" VALUES('lab','n1','NVIDIA H100 80GB HBM3','',1790000000.0,1790003600.0);
CREATE TABLE invoice_lines (
    month TEXT NOT NULL,
    invoiced_in TEXT NOT NULL REFERENCES closed_months,
    cluster TEXT,
    account TEXT,
    user TEXT,
    gpu_hours REAL NOT NULL,
    cost REAL
, model TEXT, mig_profile TEXT, device_hours REAL, rate INTEGER, unit TEXT, unit_price REAL, exact_cost REAL, credit INTEGER);
CREATE TABLE kind_figures (
    run INTEGER NOT NULL,
    model TEXT NOT NULL,
    mig_profile TEXT NOT NULL,
    first_of INTEGER NOT NULL, "device_hours" REAL NOT NULL DEFAULT 0, "wasted_gpu_hours" REAL NOT NULL DEFAULT 0, "excused_gpu_hours" REAL NOT NULL DEFAULT 0, "gpu_util_hours" REAL NOT NULL DEFAULT 0, "gpu_util_sum" REAL NOT NULL DEFAULT 0, "sm_active_hours" REAL NOT NULL DEFAULT 0, "sm_active_sum" REAL NOT NULL DEFAULT 0, "energy_kwh" REAL NOT NULL DEFAULT 0, "energy_gpu_hours" REAL NOT NULL DEFAULT 0, "estimated_energy_kwh" REAL NOT NULL DEFAULT 0, "simulated_gpu_hours" REAL NOT NULL DEFAULT 0, "active" REAL NOT NULL DEFAULT 0, "underused" REAL NOT NULL DEFAULT 0, "running" REAL NOT NULL DEFAULT 0, "held" REAL NOT NULL DEFAULT 0, "empty" REAL NOT NULL DEFAULT 0, "idle" REAL NOT NULL DEFAULT 0, "unmeasured" REAL NOT NULL DEFAULT 0, "blamed_gpu_hours" REAL NOT NULL DEFAULT 0, "hung_gpu_hours" REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (run, model, mig_profile)
) WITHOUT ROWID;
INSERT INTO "kind_figures" VALUES(1,'NVIDIA H100 80GB HBM3','',15,1.0,6.66666666666666629659e-01,0.0,1.0,0.333333,1.0,0.3,2.66666666666666662965e-01,1.0,0.0,1.0,0.3,3.33333333333333328707e-02,0.0,6.66666666666666629659e-01,0.0,0.0,0.0,0.0,0.0);
CREATE TABLE mail (
    id INTEGER PRIMARY KEY AUTOINCREMENT,  -- people quote it, so it is never used again
    key TEXT NOT NULL,
    kind TEXT NOT NULL,
    recipient TEXT NOT NULL,
    user TEXT,
    account TEXT,
    message_id TEXT NOT NULL,
    queued_at REAL NOT NULL,
    state TEXT NOT NULL DEFAULT 'queued',  -- then 'sent' or 'set_aside'
    test_recipient TEXT,
    attempts INTEGER NOT NULL DEFAULT 0,
    failing_since REAL,
    due_at REAL NOT NULL DEFAULT 0,
    error TEXT,
    address TEXT,
    sent_at REAL,
    subject TEXT NOT NULL,
    figures TEXT NOT NULL,  -- JSON
    text TEXT NOT NULL,
    html TEXT NOT NULL
);
CREATE TABLE mail_opt_outs (user TEXT PRIMARY KEY, at REAL NOT NULL, by_user TEXT) WITHOUT ROWID;
CREATE TABLE marks (name TEXT PRIMARY KEY, value) WITHOUT ROWID;
INSERT INTO "marks" VALUES('basis',110940285);
INSERT INTO "marks" VALUES('longest_run_s',3600.0);
INSERT INTO "marks" VALUES('stale_up_to',0);
INSERT INTO "marks" VALUES('time_zone','UTC');
CREATE TABLE offers (
    cluster TEXT NOT NULL,
    gres_type TEXT NOT NULL,
    partition TEXT NOT NULL,
    model TEXT,
    mig_profile TEXT,
    memory_total_bytes INTEGER NOT NULL,
    share REAL NOT NULL,
    last_seen REAL NOT NULL,
    PRIMARY KEY (cluster, gres_type, partition)
) WITHOUT ROWID;
CREATE TABLE periods (
    span TEXT NOT NULL,  -- 'day' or 'month'
    period TEXT NOT NULL,  -- 2026-03-01 or 2026-03
    start REAL NOT NULL,
    end REAL NOT NULL,
    PRIMARY KEY (span, start)
) WITHOUT ROWID;
INSERT INTO "periods" VALUES('day','2026-09-01',1788220800.0,1788307200.0);
INSERT INTO "periods" VALUES('day','2026-09-02',1788307200.0,1788393600.0);
INSERT INTO "periods" VALUES('day','2026-09-03',1788393600.0,1788480000.0);
INSERT INTO "periods" VALUES('day','2026-09-04',1788480000.0,1788566400.0);
INSERT INTO "periods" VALUES('day','2026-09-05',1788566400.0,1788652800.0);
INSERT INTO "periods" VALUES('day','2026-09-06',1788652800.0,1788739200.0);
INSERT INTO "periods" VALUES('day','2026-09-07',1788739200.0,1788825600.0);
INSERT INTO "periods" VALUES('day','2026-09-08',1788825600.0,1788912000.0);
INSERT INTO "periods" VALUES('day','2026-09-09',1788912000.0,1788998400.0);
INSERT INTO "periods" VALUES('day','2026-09-10',1788998400.0,1789084800.0);
INSERT INTO "periods" VALUES('day','2026-09-11',1789084800.0,1789171200.0);
INSERT INTO "periods" VALUES('day','2026-09-12',1789171200.0,1789257600.0);
INSERT INTO "periods" VALUES('day','2026-09-13',1789257600.0,1789344000.0);
INSERT INTO "periods" VALUES('day','2026-09-14',1789344000.0,1789430400.0);
INSERT INTO "periods" VALUES('day','2026-09-15',1789430400.0,1789516800.0);
INSERT INTO "periods" VALUES('day','2026-09-16',1789516800.0,1789603200.0);
INSERT INTO "periods" VALUES('day','2026-09-17',1789603200.0,1789689600.0);
INSERT INTO "periods" VALUES('day','2026-09-18',1789689600.0,1789776000.0);
INSERT INTO "periods" VALUES('day','2026-09-19',1789776000.0,1789862400.0);
INSERT INTO "periods" VALUES('day','2026-09-20',1789862400.0,1789948800.0);
INSERT INTO "periods" VALUES('day','2026-09-21',1789948800.0,1790035200.0);
INSERT INTO "periods" VALUES('day','2026-09-22',1790035200.0,1790121600.0);
INSERT INTO "periods" VALUES('day','2026-09-23',1790121600.0,1790208000.0);
INSERT INTO "periods" VALUES('day','2026-09-24',1790208000.0,1790294400.0);
INSERT INTO "periods" VALUES('day','2026-09-25',1790294400.0,1790380800.0);
INSERT INTO "periods" VALUES('day','2026-09-26',1790380800.0,1790467200.0);
INSERT INTO "periods" VALUES('day','2026-09-27',1790467200.0,1790553600.0);
INSERT INTO "periods" VALUES('day','2026-09-28',1790553600.0,1790640000.0);
INSERT INTO "periods" VALUES('day','2026-09-29',1790640000.0,1790726400.0);
INSERT INTO "periods" VALUES('day','2026-09-30',1790726400.0,1790812800.0);
INSERT INTO "periods" VALUES('month','2026-09',1788220800.0,1790812800.0);
CREATE TABLE pool_spans (
    id INTEGER PRIMARY KEY,
    pool INTEGER NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    allocated REAL NOT NULL, stranded REAL NOT NULL, free_while_queued REAL NOT NULL, free REAL NOT NULL, reserved REAL NOT NULL, down REAL NOT NULL, unknown REAL NOT NULL
);
CREATE TABLE pool_totals (
    span TEXT NOT NULL,  -- 'day' or 'month'
    period REAL NOT NULL,  -- when it begins
    pool INTEGER NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    allocated REAL NOT NULL, stranded REAL NOT NULL, free_while_queued REAL NOT NULL, free REAL NOT NULL, reserved REAL NOT NULL, down REAL NOT NULL, unknown REAL NOT NULL,
    PRIMARY KEY (span, period, pool)
) WITHOUT ROWID;
CREATE TABLE pools (
    id INTEGER PRIMARY KEY,
    cluster TEXT NOT NULL,
    node TEXT NOT NULL,
    gres_type TEXT NOT NULL,
    partitions TEXT NOT NULL,
    last_span INTEGER,  -- the row of pool_spans that the next look may lengthen
    UNIQUE (cluster, node, gres_type, partitions)
);
CREATE TABLE pruned_runs (
    job_id INTEGER NOT NULL,
    cluster TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    PRIMARY KEY (job_id, cluster, start)
) WITHOUT ROWID;
CREATE TABLE records (
    id INTEGER PRIMARY KEY,
    record_id TEXT NOT NULL UNIQUE,
    run INTEGER NOT NULL REFERENCES runs,
    node TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    ending TEXT NOT NULL,
    body BLOB NOT NULL  -- the record's JSON, compressed with zlib
);
INSERT INTO "records" VALUES(1,'b145dd3f28774344b6b67339492353b8',1,'n1',1790000000.0,1790003600.0,'epilog',X'7801DD564D6BE33010FD2B45D74D831D3BCEC7AD65A12DCB2E7BD9BD9462645B4DD4CA92571F0921F4BFEF936C276E692994ED1E6262628D46334F6F469AD9930DD3862B49969311E1155992224EA75595DC4FE6B3599AA4699115D92C4916E962924C93624E4684C98ACB157459C3855A41520A672CD310095A602C55C5309031BE1F54917BCBF188184BB5C5D76C11B5CF380AD67A519245911739136C51C14B060BB42C959358489AF5CEF0D240D6C012B7013959350E12C36B27A8657065B56310B8BAA69A334396B77B52B18DB7B6DC13E7C246AF7EFE3AB7CCD8F3088B6B001670F0E3F7CDD79B8BB3EB388ACEE6D1D5E5D9F5E5F7C4CF73A9B03D60AB59ADF42EB7CA5291173B5820CBF9743A89E6D162314F814C6D99CE05AFB9CDB764398BB0C8D479B7853801D16B6AF25553B7409F30BDA61AD062BF77A39C2E99C961764FE4A606AA9616E8D5CC6ABF7DCC60CFB9B31CB3B71D6BD13809CFC853E84D75FF77C13D2D2DDFC0C7403B2844E345FF0FC5163B50F76A932C1B67D96C043E60B10DCFE01B4B3A3E10B2AAA7A35F0CF5FE69177F6474877D179AD1C74A6D65CB4ABF97189CC33071B262DA0300859320D14ECA90A261B466025393B44D2E5637768750FA95BC12E0A43352336A9CF6562080D77BAE8DCD5B67DE715013F4990CFE82F8A8D54B0A87D55885B46792E9D52E7F20CB45A0C47BEE6450E893BE9314D47048DB50F844D70AE960F20614F4040F8885829FE8B47C32C2A1E535135C866CC7B96C3CFA38F36E71B0C28178964021EFBE6C74F6D9EFC5893C088BFFBD91FD83E878CA3F9BD453B27F24F6781381CEFF45E337AEFE9CC27BA41185A7BF2D6FC3314FD9F5FAB3DF1339E5173D8D4F28060D6A76D7493C72891A41B64A3F4223F43487F280D6285CB65D5930AC54B2F2B76F27408D91180EAFDFB6EA1FE3E42BF26B55F5C5B5723820E17C00E18A36A16B08C56B4F3A9496A24718A0EC817440FBE27300DA57C9578086633848A8307EA5FCBF0534F40D2F80E20A35E8620438418F661ADED5ED7B2A8C6FE17CC33824F45FC13EB0D73633EFF20DD83EDE432821FE88E4334610BA83E9EEE27A8F2198164AAED089E65B8A9E1154F8107A661A173A9E307CFA0B350E81A8');
CREATE TABLE run_figures (
    run INTEGER PRIMARY KEY,
    start REAL NOT NULL,
    until REAL NOT NULL,  -- the end, or a running job's latest snapshot
    cluster TEXT NOT NULL,
    user TEXT,
    account TEXT,
    partition TEXT,
    qos TEXT,
    state TEXT,
    devices INTEGER NOT NULL,
    gpu_hours REAL NOT NULL,
    idle_gpu_hours REAL NOT NULL,
    wasted_gpu_hours REAL NOT NULL,  -- less excuses
    unmeasured_gpu_hours REAL NOT NULL,
    gpu_util REAL,
    sm_active REAL,
    efficiency REAL,
    efficiency_basis TEXT,
    energy_kwh REAL,
    memory_peak_bytes INTEGER,  -- of any one device
    excused_fraction REAL NOT NULL,  -- of the run's time
    estimated INTEGER NOT NULL,
    suspect INTEGER NOT NULL,
    simulated INTEGER NOT NULL
, "basis" INTEGER NOT NULL DEFAULT 0, "blamed_gpu_hours" REAL NOT NULL DEFAULT 0, reservation TEXT, failure TEXT, spread TEXT, cost REAL, unreported INTEGER NOT NULL DEFAULT 0, tone TEXT, headline TEXT, peak_cores REAL, wait_s REAL);
INSERT INTO "run_figures" VALUES(1,1790000000.0,1790003600.0,'lab','alice','physics','gpu',NULL,NULL,1,1.0,6.66666666666666629659e-01,6.66666666666666629659e-01,0.0,0.333333,0.3,0.3,'sm_active',2.66666666666666662965e-01,60000000000,0.0,0,0,1,110940285,0.0,NULL,NULL,NULL,NULL,0,'warning','The GPU sat idle after its work had ended.',NULL,NULL);
CREATE TABLE run_findings (
    run INTEGER NOT NULL,
    finding TEXT NOT NULL,
    severity TEXT NOT NULL,
    gpu_hours_at_stake REAL NOT NULL,  -- less excuses
    users_fault INTEGER NOT NULL, "cause" TEXT, "suspect_position" INTEGER, "suspect_count" INTEGER,
    PRIMARY KEY (run, finding)
) WITHOUT ROWID;
INSERT INTO "run_findings" VALUES(1,'idle_tail','warning',6.66666666666666629659e-01,1,NULL,NULL,NULL);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    cluster TEXT NOT NULL,
    job_id INTEGER NOT NULL,  -- Slurm's raw id
    start REAL NOT NULL,  -- seconds since 1970
    end REAL,  -- NULL while it runs
    user TEXT,
    account TEXT,
    partition TEXT,
    qos TEXT,
    reservation TEXT,
    name TEXT,
    state TEXT,
    exit_code TEXT,
    array_job_id INTEGER,
    array_task_id INTEGER,
    het_job_id INTEGER,
    het_offset INTEGER,
    restart_count INTEGER,
    interactive INTEGER,
    suspended_s REAL NOT NULL,
    time_limit_s REAL,
    node_count INTEGER,
    nodes TEXT NOT NULL,  -- JSON list
    gpus TEXT NOT NULL,  -- JSON: devices by GRES type, as Slurm counts them
    shared_gpus REAL,
    cpus INTEGER,
    cpu_time_s REAL,
    host_memory_bytes INTEGER,
    host_memory_peak_bytes INTEGER,
    reconciled INTEGER NOT NULL
, "cancelled_for" TEXT, resizes TEXT NOT NULL DEFAULT '[]', eligible REAL, alive_at REAL, script_hash TEXT);
INSERT INTO "runs" VALUES(1,'lab',1,1790000000.0,1790003600.0,'alice','physics','gpu',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL,'[]','{}',NULL,NULL,NULL,NULL,NULL,0,NULL,'[]',NULL,NULL,NULL);
CREATE TABLE "runs_behind" (
   "run" INTEGER PRIMARY KEY,
   "records" INTEGER,
   "since" REAL
);
CREATE TABLE slurm_nodes (
    cluster TEXT NOT NULL,
    name TEXT NOT NULL,
    partitions TEXT NOT NULL,  -- with commas between
    shape TEXT NOT NULL,  -- JSON
    flags TEXT NOT NULL,
    PRIMARY KEY (cluster, name)
) WITHOUT ROWID;
CREATE TABLE strandings (
    day REAL NOT NULL,
    cluster TEXT NOT NULL,
    user TEXT NOT NULL,
    account TEXT NOT NULL,
    gpu_hours REAL NOT NULL,
    PRIMARY KEY (day, cluster, user, account)
) WITHOUT ROWID;
CREATE TABLE surveys (cluster TEXT PRIMARY KEY, body TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE "totals" (span TEXT NOT NULL DEFAULT '', period TEXT NOT NULL DEFAULT '', user TEXT NOT NULL DEFAULT '', account TEXT NOT NULL DEFAULT '', cluster TEXT NOT NULL DEFAULT '', partition TEXT NOT NULL DEFAULT '', qos TEXT NOT NULL DEFAULT '', state TEXT NOT NULL DEFAULT '', reservation TEXT NOT NULL DEFAULT '', failure TEXT NOT NULL DEFAULT '', model TEXT NOT NULL DEFAULT '', mig_profile TEXT NOT NULL DEFAULT '', first_of INTEGER NOT NULL DEFAULT '', pruned INTEGER NOT NULL DEFAULT '', started INTEGER NOT NULL, carried INTEGER NOT NULL, device_hours REAL NOT NULL DEFAULT 0, wasted_gpu_hours REAL NOT NULL DEFAULT 0, excused_gpu_hours REAL NOT NULL DEFAULT 0, gpu_util_hours REAL NOT NULL DEFAULT 0, gpu_util_sum REAL NOT NULL DEFAULT 0, sm_active_hours REAL NOT NULL DEFAULT 0, sm_active_sum REAL NOT NULL DEFAULT 0, energy_kwh REAL NOT NULL DEFAULT 0, energy_gpu_hours REAL NOT NULL DEFAULT 0, estimated_energy_kwh REAL NOT NULL DEFAULT 0, simulated_gpu_hours REAL NOT NULL DEFAULT 0, active REAL NOT NULL DEFAULT 0, underused REAL NOT NULL DEFAULT 0, running REAL NOT NULL DEFAULT 0, held REAL NOT NULL DEFAULT 0, empty REAL NOT NULL DEFAULT 0, idle REAL NOT NULL DEFAULT 0, unmeasured REAL NOT NULL DEFAULT 0, blamed_gpu_hours REAL NOT NULL DEFAULT 0, hung_gpu_hours REAL NOT NULL DEFAULT 0, PRIMARY KEY (span, period, user, account, cluster, partition, qos, state, reservation, failure, model, mig_profile, first_of, pruned)) WITHOUT ROWID;
INSERT INTO "totals" VALUES('day','2026-09-21','alice','physics','lab','gpu','','','','','NVIDIA H100 80GB HBM3','',15,0,1,0,1.0,6.66666666977107524871e-01,0.0,1.0,3.33332999609410762786e-01,1.0,2.99999999813735485076e-01,2.66666666604578495025e-01,1.0,0.0,1.0,2.99999999813735485076e-01,3.33333332091569900512e-02,0.0,6.66666666977107524871e-01,0.0,0.0,0.0,0.0,0.0);
INSERT INTO "totals" VALUES('month','2026-09','alice','physics','lab','gpu','','','','','NVIDIA H100 80GB HBM3','',15,0,1,0,1.0,6.66666666977107524871e-01,0.0,1.0,3.33332999609410762786e-01,1.0,2.99999999813735485076e-01,2.66666666604578495025e-01,1.0,0.0,1.0,2.99999999813735485076e-01,3.33333332091569900512e-02,0.0,6.66666666977107524871e-01,0.0,0.0,0.0,0.0,0.0);
CREATE TABLE trail_entries (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    at REAL NOT NULL,
    made_by TEXT,  -- NULL for the collector
    action TEXT NOT NULL,
    subject TEXT NOT NULL,
    detail TEXT NOT NULL,
    reason TEXT
);
CREATE TABLE unseen_times (
    cluster TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    nodes BLOB NOT NULL,  -- and the latest jobs: JSON, compressed with zlib
    booked INTEGER NOT NULL,  -- whether their time is in the totals already, as unknown
    PRIMARY KEY (cluster, start)
) WITHOUT ROWID;
CREATE TABLE withdrawn_invoices (
    month TEXT NOT NULL,
    issue INTEGER NOT NULL,  -- 1 for the month's first invoice
    closing TEXT NOT NULL,  -- JSON
    lines TEXT NOT NULL,  -- JSON
    PRIMARY KEY (month, issue)
);
CREATE UNIQUE INDEX "idx__sqlite_migrations_migration_set_name"
    ON "_sqlite_migrations" ("migration_set", "name");
CREATE INDEX runs_by_het_job ON runs (het_job_id) WHERE het_job_id IS NOT NULL;
CREATE INDEX runs_by_end ON runs (end);
CREATE INDEX runs_by_user ON runs (user, end);
CREATE INDEX runs_unreconciled ON runs (end) WHERE NOT reconciled;
CREATE INDEX records_running ON records (node) WHERE ending = 'running';
CREATE INDEX run_figures_by_time ON run_figures (until, start);
CREATE INDEX run_figures_by_account ON run_figures (account, until);
CREATE INDEX run_figures_by_user ON run_figures (user, until);
CREATE INDEX invoice_lines_by_month ON invoice_lines (month);
CREATE INDEX invoice_lines_by_invoice ON invoice_lines (invoiced_in);
CREATE INDEX mail_by_key ON mail (key, recipient);
CREATE INDEX mail_by_user ON mail (user);
CREATE INDEX mail_by_kind ON mail (kind, queued_at);
CREATE INDEX mail_unsent ON mail (state, due_at) WHERE state != 'sent';
CREATE INDEX guard_decisions_by_job ON guard_decisions (job_id);
CREATE INDEX guard_decisions_by_time ON guard_decisions (at);
CREATE INDEX run_findings_with_suspects ON run_findings (run)
           WHERE suspect_position IS NOT NULL;
CREATE INDEX runs_by_job ON runs (job_id, array_task_id);
CREATE INDEX runs_by_array ON runs (array_job_id, array_task_id)
           WHERE array_job_id IS NOT NULL;
CREATE INDEX records_by_run ON records (run, ending, end);
CREATE INDEX run_figures_unreported ON run_figures (cluster) WHERE unreported AND basis;
CREATE INDEX branches_from_below ON branches (below);
CREATE INDEX runs_by_name ON runs (name, user) WHERE name IS NOT NULL;
CREATE INDEX totals_emptied ON totals (started) WHERE started + carried = 0;
CREATE INDEX finding_totals_emptied ON finding_totals (started) WHERE started + carried = 0;
CREATE INDEX device_totals_emptied ON device_totals (started) WHERE started + carried = 0;
CREATE VIEW jobs AS SELECT
    run,
    runs.cluster,
    job_id,
    coalesce(
        array_job_id || '_' || array_task_id, het_job_id || '+' || het_offset, '' || job_id
    ) AS label,
    array_job_id,
    array_task_id,
    runs.user,
    runs.account,
    runs.partition,
    runs.qos,
    name,
    runs.state,
    exit_code,
    interactive,
    datetime(runs.start, 'unixepoch') AS started,
    datetime(end, 'unixepoch') AS ended,
    runs.start AS started_s,
    end AS ended_s,
    max(0.0, until - runs.start - suspended_s) AS elapsed_s,
    time_limit_s,
    node_count,
    cpus,
    devices AS device_count,
    gpu_hours,
    idle_gpu_hours,
    wasted_gpu_hours,
    unmeasured_gpu_hours,
    1 - unmeasured_gpu_hours / gpu_hours AS coverage,
    efficiency,
    efficiency_basis,
    gpu_util,
    sm_active,
    energy_kwh,
    CAST(memory_peak_bytes AS INTEGER) AS memory_peak_bytes,
    excused_fraction > 0 AS excused,
    estimated,
    suspect,
    simulated,
    (
        SELECT group_concat(finding, ' ') FROM (
            SELECT finding FROM run_findings WHERE run = runs.id ORDER BY gpu_hours_at_stake DESC
        )
    ) AS finding_ids,
    wasted_gpu_hours + blamed_gpu_hours AS recoverable_gpu_hours,
    cost,
    runs.reservation,
    failure,
    tone,
    headline AS verdict,
    wait_s
FROM run_figures JOIN runs ON id = run;
CREATE VIEW devices AS SELECT
    run, node, device, minor, model, mig_profile, parent_uuid, share, source,
    CAST(memory_peak_bytes AS INTEGER) AS memory_peak_bytes,
    memory_total_bytes, tensor_active, power_w, temperature_peak_c, suspect,
    (active + underused + running + held + empty + idle + unmeasured) AS gpu_hours, device_hours AS device_hours, held + empty + idle AS idle_gpu_hours, wasted_gpu_hours AS wasted_gpu_hours, excused_gpu_hours AS excused_gpu_hours, unmeasured AS unmeasured_gpu_hours, active, underused, running, held, empty, idle, min(1.0, gpu_util_sum / gpu_util_hours) AS gpu_util, gpu_util_hours AS gpu_util_hours, min(1.0, sm_active_sum / sm_active_hours) AS sm_active, sm_active_hours AS sm_active_hours, CASE WHEN energy_gpu_hours > 0 THEN energy_kwh END AS energy_kwh, simulated_gpu_hours AS simulated_gpu_hours, CASE WHEN throttle_known_hours > 0 THEN throttled_power_hours END AS throttled_power_hours, CASE WHEN throttle_known_hours > 0 THEN throttled_thermal_hours END AS throttled_thermal_hours, CASE WHEN throttle_known_hours > 0 THEN throttled_hardware_hours END AS throttled_hardware_hours, CASE WHEN ecc_known_hours + ecc_uncorrected > 0 THEN ecc_uncorrected END AS ecc_uncorrected, xids AS xids, wasted_gpu_hours + blamed_gpu_hours AS recoverable_gpu_hours, hung_gpu_hours AS hung_gpu_hours
FROM device_figures;
CREATE VIEW findings AS SELECT run, finding, severity, gpu_hours_at_stake, users_fault, cause
FROM run_findings;
CREATE VIEW daily_usage AS SELECT
    period AS day,
    cluster,
    nullif(user, '') AS user,
    nullif(account, '') AS account,
    nullif(partition, '') AS partition,
    nullif(qos, '') AS qos,
    nullif(state, '') AS state,
    nullif(model, '') AS model,
    nullif(mig_profile, '') AS mig_profile,
    started * (first_of & 1) AS jobs_started,
    (active + underused + running + held + empty + idle + unmeasured) AS gpu_hours, device_hours AS device_hours, held + empty + idle AS idle_gpu_hours, wasted_gpu_hours AS wasted_gpu_hours, excused_gpu_hours AS excused_gpu_hours, unmeasured AS unmeasured_gpu_hours, active, underused, running, held, empty, idle, min(1.0, gpu_util_sum / gpu_util_hours) AS gpu_util, gpu_util_hours AS gpu_util_hours, min(1.0, sm_active_sum / sm_active_hours) AS sm_active, sm_active_hours AS sm_active_hours, CASE WHEN energy_gpu_hours > 0 THEN energy_kwh END AS energy_kwh, simulated_gpu_hours AS simulated_gpu_hours, wasted_gpu_hours + blamed_gpu_hours AS recoverable_gpu_hours, hung_gpu_hours AS hung_gpu_hours,
    nullif(reservation, '') AS reservation,
    nullif(failure, '') AS failure
FROM totals WHERE span = 'day';
CREATE VIEW daily_devices AS SELECT
    period AS day,
    cluster,
    nullif(node, '') AS node,
    nullif(device, '') AS device,
    nullif(minor, '') AS minor,
    nullif(model, '') AS model,
    nullif(mig_profile, '') AS mig_profile,
    (active + underused + running + held + empty + idle + unmeasured) AS gpu_hours, device_hours AS device_hours, held + empty + idle AS idle_gpu_hours, wasted_gpu_hours AS wasted_gpu_hours, excused_gpu_hours AS excused_gpu_hours, unmeasured AS unmeasured_gpu_hours, active, underused, running, held, empty, idle, min(1.0, gpu_util_sum / gpu_util_hours) AS gpu_util, gpu_util_hours AS gpu_util_hours, min(1.0, sm_active_sum / sm_active_hours) AS sm_active, sm_active_hours AS sm_active_hours, CASE WHEN energy_gpu_hours > 0 THEN energy_kwh END AS energy_kwh, simulated_gpu_hours AS simulated_gpu_hours, CASE WHEN throttle_known_hours > 0 THEN throttled_power_hours END AS throttled_power_hours, CASE WHEN throttle_known_hours > 0 THEN throttled_thermal_hours END AS throttled_thermal_hours, CASE WHEN throttle_known_hours > 0 THEN throttled_hardware_hours END AS throttled_hardware_hours, CASE WHEN ecc_known_hours + ecc_uncorrected > 0 THEN ecc_uncorrected END AS ecc_uncorrected, xids AS xids, wasted_gpu_hours + blamed_gpu_hours AS recoverable_gpu_hours, hung_gpu_hours AS hung_gpu_hours
FROM device_totals WHERE span = 'day';
CREATE VIEW invoices AS SELECT
    invoiced_in,
    invoice_lines.month,
    cluster,
    account,
    user,
    round(total(gpu_hours), 8) AS gpu_hours,
    round(sum(cost), 6) AS cost,
    nullif(currency, '') AS currency
FROM invoice_lines JOIN closed_months ON closed_months.month = invoiced_in
GROUP BY 1, 2, 3, 4, 5;
CREATE VIEW invoice_items AS SELECT
    invoiced_in, month, cluster, account, user, model, mig_profile, gpu_hours, device_hours,
    rate, unit, unit_price, cost, credit
FROM invoice_lines;
CREATE VIEW trail AS SELECT
    id, datetime(at, 'unixepoch') AS made, at AS made_s, made_by, action, subject, detail, reason
FROM trail_entries;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('trail_entries',0);
COMMIT;
PRAGMA user_version = 5;
