BEGIN TRANSACTION;
CREATE TABLE "_sqlite_migrations" (
   "id" INTEGER PRIMARY KEY,
   "migration_set" TEXT,
   "name" TEXT,
   "applied_at" TEXT
);
INSERT INTO "_sqlite_migrations" VALUES(1,'jobgpu','1','2027-01-01 05:30:44.847973+00:00');
INSERT INTO "_sqlite_migrations" VALUES(2,'jobgpu','2','2027-01-01 05:30:44.849178+00:00');
INSERT INTO "_sqlite_migrations" VALUES(3,'jobgpu','3','2027-01-01 05:30:44.855174+00:00');
INSERT INTO "_sqlite_migrations" VALUES(4,'jobgpu','4','2027-01-01 05:30:44.866528+00:00');
INSERT INTO "_sqlite_migrations" VALUES(5,'jobgpu','5','2027-01-01 05:30:44.869972+00:00');
INSERT INTO "_sqlite_migrations" VALUES(6,'jobgpu','6','2027-01-01 05:30:44.884772+00:00');
INSERT INTO "_sqlite_migrations" VALUES(7,'jobgpu','7','2027-01-01 05:30:44.901782+00:00');
CREATE TABLE agents (
    cluster TEXT NOT NULL,
    node TEXT NOT NULL,
    body TEXT NOT NULL,  -- JSON
    PRIMARY KEY (cluster, node)
) WITHOUT ROWID;
INSERT INTO "agents" VALUES('demo','bench','{"heard_at":1798781445.1368458,"version":null,"backlog":null,"source":"replay","clock_error_s":0.0,"reading_age_s":null,"simulated":true}');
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
, currency TEXT NOT NULL DEFAULT '', job_end REAL);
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
    first_of INTEGER NOT NULL, "device_hours" REAL NOT NULL DEFAULT 0, "wasted_gpu_hours" REAL NOT NULL DEFAULT 0, "excused_gpu_hours" REAL NOT NULL DEFAULT 0, "gpu_util_hours" REAL NOT NULL DEFAULT 0, "gpu_util_sum" REAL NOT NULL DEFAULT 0, "sm_active_hours" REAL NOT NULL DEFAULT 0, "sm_active_sum" REAL NOT NULL DEFAULT 0, "energy_kwh" REAL NOT NULL DEFAULT 0, "energy_gpu_hours" REAL NOT NULL DEFAULT 0, "estimated_energy_kwh" REAL NOT NULL DEFAULT 0, "simulated_gpu_hours" REAL NOT NULL DEFAULT 0, "throttled_power_hours" REAL NOT NULL DEFAULT 0, "throttled_thermal_hours" REAL NOT NULL DEFAULT 0, "throttled_hardware_hours" REAL NOT NULL DEFAULT 0, "throttle_known_hours" REAL NOT NULL DEFAULT 0, "ecc_known_hours" REAL NOT NULL DEFAULT 0, "ecc_uncorrected" REAL NOT NULL DEFAULT 0, "xids" REAL NOT NULL DEFAULT 0, "active" REAL NOT NULL DEFAULT 0, "underused" REAL NOT NULL DEFAULT 0, "running" REAL NOT NULL DEFAULT 0, "held" REAL NOT NULL DEFAULT 0, "empty" REAL NOT NULL DEFAULT 0, "idle" REAL NOT NULL DEFAULT 0, "unmeasured" REAL NOT NULL DEFAULT 0, "blamed_gpu_hours" REAL NOT NULL DEFAULT 0, "hung_gpu_hours" REAL NOT NULL DEFAULT 0, "unblamed_gpu_hours" REAL NOT NULL DEFAULT 0, "excused_hung_gpu_hours" REAL NOT NULL DEFAULT 0,  -- the groupings in which this row counts its run: totals/layout.py
    PRIMARY KEY (run, position)
) WITHOUT ROWID;
INSERT INTO "device_figures" VALUES(1,0,'bench','GPU-replay-bench-20',20,'NVIDIA H100 80GB HBM3',NULL,NULL,1.0,'replay',1.62139340800000019077e+10,85520809984,0.0610496,239.669,43.4275,0,511,0.1,7.99357222222222135732e-02,0.0,0.1,0.0200643,0.1,0.0167712,2.39669119444444432553e-02,0.1,0.0,9.99999999999999916733e-02,0.0,0.0,0.0,0.0,0.0,0.0,0.0,1.67711944444444462087e-02,3.29308333333333319234e-03,0.0,7.66023888888888865311e-02,3.3333333333333331136e-03,0.0,0.0,0.0,0.0,0.0,0.0);
CREATE TABLE "device_totals" (span TEXT NOT NULL DEFAULT '', period TEXT NOT NULL DEFAULT '', cluster TEXT NOT NULL DEFAULT '', node TEXT NOT NULL DEFAULT '', device TEXT NOT NULL DEFAULT '', minor  NOT NULL DEFAULT '', model TEXT NOT NULL DEFAULT '', mig_profile TEXT NOT NULL DEFAULT '', first_of INTEGER NOT NULL DEFAULT '', pruned INTEGER NOT NULL DEFAULT '', started INTEGER NOT NULL, carried INTEGER NOT NULL, device_hours REAL NOT NULL DEFAULT 0, wasted_gpu_hours REAL NOT NULL DEFAULT 0, excused_gpu_hours REAL NOT NULL DEFAULT 0, gpu_util_hours REAL NOT NULL DEFAULT 0, gpu_util_sum REAL NOT NULL DEFAULT 0, sm_active_hours REAL NOT NULL DEFAULT 0, sm_active_sum REAL NOT NULL DEFAULT 0, energy_kwh REAL NOT NULL DEFAULT 0, energy_gpu_hours REAL NOT NULL DEFAULT 0, estimated_energy_kwh REAL NOT NULL DEFAULT 0, simulated_gpu_hours REAL NOT NULL DEFAULT 0, throttled_power_hours REAL NOT NULL DEFAULT 0, throttled_thermal_hours REAL NOT NULL DEFAULT 0, throttled_hardware_hours REAL NOT NULL DEFAULT 0, throttle_known_hours REAL NOT NULL DEFAULT 0, ecc_known_hours REAL NOT NULL DEFAULT 0, ecc_uncorrected REAL NOT NULL DEFAULT 0, xids REAL NOT NULL DEFAULT 0, active REAL NOT NULL DEFAULT 0, underused REAL NOT NULL DEFAULT 0, running REAL NOT NULL DEFAULT 0, held REAL NOT NULL DEFAULT 0, empty REAL NOT NULL DEFAULT 0, idle REAL NOT NULL DEFAULT 0, unmeasured REAL NOT NULL DEFAULT 0, blamed_gpu_hours REAL NOT NULL DEFAULT 0, hung_gpu_hours REAL NOT NULL DEFAULT 0, unblamed_gpu_hours REAL NOT NULL DEFAULT 0, excused_hung_gpu_hours REAL NOT NULL DEFAULT 0, PRIMARY KEY (span, period, cluster, node, device, minor, model, mig_profile, first_of, pruned)) WITHOUT ROWID;
INSERT INTO "device_totals" VALUES('day','2026-09-21','demo','bench','GPU-replay-bench-20',20,'NVIDIA H100 80GB HBM3','',496,0,1,0,9.99999996274709701538e-02,0.079935722053051,0.0,9.99999996274709701538e-02,2.00642999261617660522e-02,9.99999996274709701538e-02,1.67712001129984855651e-02,2.39669121801853179931e-02,9.99999996274709701538e-02,0.0,9.99999996274709701538e-02,0.0,0.0,0.0,0.0,0.0,0.0,0.0,1.67711945250630378723e-02,3.29308304935693740844e-03,0.0,7.66023891046643257141e-02,3.33333294838666915893e-03,0.0,0.0,0.0,0.0,0.0,0.0);
INSERT INTO "device_totals" VALUES('month','2026-09','demo','bench','GPU-replay-bench-20',20,'NVIDIA H100 80GB HBM3','',496,0,1,0,9.99999996274709701538e-02,0.079935722053051,0.0,9.99999996274709701538e-02,2.00642999261617660522e-02,9.99999996274709701538e-02,1.67712001129984855651e-02,2.39669121801853179931e-02,9.99999996274709701538e-02,0.0,9.99999996274709701538e-02,0.0,0.0,0.0,0.0,0.0,0.0,0.0,1.67711945250630378723e-02,3.29308304935693740844e-03,0.0,7.66023891046643257141e-02,3.33333294838666915893e-03,0.0,0.0,0.0,0.0,0.0,0.0);
CREATE TABLE erasures (
    pseudonym TEXT PRIMARY KEY,
    salt BLOB NOT NULL,
    digest BLOB NOT NULL,
    at REAL NOT NULL,
    keeps_job_names INTEGER NOT NULL
, "namesakes" TEXT NOT NULL DEFAULT 'account reservation');
CREATE TABLE excuses (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    body TEXT NOT NULL  -- JSON
);
CREATE TABLE "finding_totals" (span TEXT NOT NULL DEFAULT '', period TEXT NOT NULL DEFAULT '', user TEXT NOT NULL DEFAULT '', account TEXT NOT NULL DEFAULT '', cluster TEXT NOT NULL DEFAULT '', partition TEXT NOT NULL DEFAULT '', qos TEXT NOT NULL DEFAULT '', state TEXT NOT NULL DEFAULT '', reservation TEXT NOT NULL DEFAULT '', failure TEXT NOT NULL DEFAULT '', failure_kind TEXT NOT NULL DEFAULT '', model TEXT NOT NULL DEFAULT '', mig_profile TEXT NOT NULL DEFAULT '', finding TEXT NOT NULL DEFAULT '', first_of INTEGER NOT NULL DEFAULT '', pruned INTEGER NOT NULL DEFAULT '', started INTEGER NOT NULL, carried INTEGER NOT NULL, device_hours REAL NOT NULL DEFAULT 0, wasted_gpu_hours REAL NOT NULL DEFAULT 0, excused_gpu_hours REAL NOT NULL DEFAULT 0, gpu_util_hours REAL NOT NULL DEFAULT 0, gpu_util_sum REAL NOT NULL DEFAULT 0, sm_active_hours REAL NOT NULL DEFAULT 0, sm_active_sum REAL NOT NULL DEFAULT 0, energy_kwh REAL NOT NULL DEFAULT 0, energy_gpu_hours REAL NOT NULL DEFAULT 0, estimated_energy_kwh REAL NOT NULL DEFAULT 0, simulated_gpu_hours REAL NOT NULL DEFAULT 0, active REAL NOT NULL DEFAULT 0, underused REAL NOT NULL DEFAULT 0, running REAL NOT NULL DEFAULT 0, held REAL NOT NULL DEFAULT 0, empty REAL NOT NULL DEFAULT 0, idle REAL NOT NULL DEFAULT 0, unmeasured REAL NOT NULL DEFAULT 0, blamed_gpu_hours REAL NOT NULL DEFAULT 0, hung_gpu_hours REAL NOT NULL DEFAULT 0, unblamed_gpu_hours REAL NOT NULL DEFAULT 0, excused_hung_gpu_hours REAL NOT NULL DEFAULT 0, gpu_hours_at_stake REAL NOT NULL DEFAULT 0, PRIMARY KEY (span, period, user, account, cluster, partition, qos, state, reservation, failure, failure_kind, model, mig_profile, finding, first_of, pruned)) WITHOUT ROWID;
INSERT INTO "finding_totals" VALUES('day','2026-09-21','sim-bench','staff','demo','gpu','','','','','exception','NVIDIA H100 80GB HBM3','','starved',15,0,1,0,9.99999996274709701538e-02,0.079935722053051,0.0,9.99999996274709701538e-02,2.00642999261617660522e-02,9.99999996274709701538e-02,1.67712001129984855651e-02,2.39669121801853179931e-02,9.99999996274709701538e-02,0.0,9.99999996274709701538e-02,1.67711945250630378723e-02,3.29308304935693740844e-03,0.0,7.66023891046643257141e-02,3.33333294838666915893e-03,0.0,0.0,0.0,0.0,0.0,0.0,0.076050722040236);
INSERT INTO "finding_totals" VALUES('month','2026-09','sim-bench','staff','demo','gpu','','','','','exception','NVIDIA H100 80GB HBM3','','starved',15,0,1,0,9.99999996274709701538e-02,0.079935722053051,0.0,9.99999996274709701538e-02,2.00642999261617660522e-02,9.99999996274709701538e-02,1.67712001129984855651e-02,2.39669121801853179931e-02,9.99999996274709701538e-02,0.0,9.99999996274709701538e-02,1.67711945250630378723e-02,3.29308304935693740844e-03,0.0,7.66023891046643257141e-02,3.33333294838666915893e-03,0.0,0.0,0.0,0.0,0.0,0.0,0.076050722040236);
CREATE TABLE gres_kinds (
    cluster TEXT NOT NULL,
    node TEXT NOT NULL,
    gres_type TEXT NOT NULL,
    model TEXT NOT NULL,
    mig_profile TEXT,
    share REAL NOT NULL,
    PRIMARY KEY (cluster, node, gres_type)
) WITHOUT ROWID;
INSERT INTO "gres_kinds" VALUES('demo','bench','h100','NVIDIA H100 80GB HBM3',NULL,1.0);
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
CREATE TABLE invoice_lines (
    month TEXT NOT NULL,
    invoiced_in TEXT NOT NULL REFERENCES closed_months,
    cluster TEXT,
    account TEXT,
    user TEXT,
    gpu_hours REAL NOT NULL,
    cost REAL
, model TEXT, mig_profile TEXT, device_hours REAL, rate INTEGER, unit TEXT, unit_price REAL, exact_cost REAL, credit INTEGER, currency TEXT NOT NULL DEFAULT '');
CREATE TABLE kind_figures (
    run INTEGER NOT NULL,
    model TEXT NOT NULL,
    mig_profile TEXT NOT NULL,
    first_of INTEGER NOT NULL, "device_hours" REAL NOT NULL DEFAULT 0, "wasted_gpu_hours" REAL NOT NULL DEFAULT 0, "excused_gpu_hours" REAL NOT NULL DEFAULT 0, "gpu_util_hours" REAL NOT NULL DEFAULT 0, "gpu_util_sum" REAL NOT NULL DEFAULT 0, "sm_active_hours" REAL NOT NULL DEFAULT 0, "sm_active_sum" REAL NOT NULL DEFAULT 0, "energy_kwh" REAL NOT NULL DEFAULT 0, "energy_gpu_hours" REAL NOT NULL DEFAULT 0, "estimated_energy_kwh" REAL NOT NULL DEFAULT 0, "simulated_gpu_hours" REAL NOT NULL DEFAULT 0, "active" REAL NOT NULL DEFAULT 0, "underused" REAL NOT NULL DEFAULT 0, "running" REAL NOT NULL DEFAULT 0, "held" REAL NOT NULL DEFAULT 0, "empty" REAL NOT NULL DEFAULT 0, "idle" REAL NOT NULL DEFAULT 0, "unmeasured" REAL NOT NULL DEFAULT 0, "blamed_gpu_hours" REAL NOT NULL DEFAULT 0, "hung_gpu_hours" REAL NOT NULL DEFAULT 0, "unblamed_gpu_hours" REAL NOT NULL DEFAULT 0, "excused_hung_gpu_hours" REAL NOT NULL DEFAULT 0,
    PRIMARY KEY (run, model, mig_profile)
) WITHOUT ROWID;
INSERT INTO "kind_figures" VALUES(1,'NVIDIA H100 80GB HBM3','',15,0.1,7.99357222222222135732e-02,0.0,0.1,0.0200643,0.1,0.0167712,2.39669119444444432553e-02,0.1,0.0,9.99999999999999916733e-02,1.67711944444444462087e-02,3.29308333333333319234e-03,0.0,7.66023888888888865311e-02,3.3333333333333331136e-03,0.0,0.0,0.0,0.0,0.0,0.0);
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
INSERT INTO "marks" VALUES('basis',4014885995);
INSERT INTO "marks" VALUES('longest_run_s',360.0);
INSERT INTO "marks" VALUES('rules',1145570172);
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
INSERT INTO "offers" VALUES('demo','h100','gpu','NVIDIA H100 80GB HBM3',NULL,85520809984,1.0,1790000000.0);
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
    allocated REAL NOT NULL,
    stranded REAL NOT NULL,
    free_while_queued REAL NOT NULL,
    free REAL NOT NULL,
    reserved REAL NOT NULL,
    down REAL NOT NULL,
    unknown REAL NOT NULL
);
CREATE TABLE pool_totals (
    span TEXT NOT NULL,  -- 'day' or 'month'
    period REAL NOT NULL,  -- when it begins
    pool INTEGER NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    allocated REAL NOT NULL,
    stranded REAL NOT NULL,
    free_while_queued REAL NOT NULL,
    free REAL NOT NULL,
    reserved REAL NOT NULL,
    down REAL NOT NULL,
    unknown REAL NOT NULL,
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
CREATE TABLE queue_watches (
    cluster TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    PRIMARY KEY (cluster, start)
) WITHOUT ROWID;
CREATE TABLE records (
    id INTEGER PRIMARY KEY,
    record_id TEXT NOT NULL UNIQUE,
    run INTEGER NOT NULL REFERENCES runs,
    node TEXT NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    ending TEXT NOT NULL,
    body BLOB NOT NULL  -- see runs/bodies.py
);
INSERT INTO "records" VALUES(1,'bf3ffa8d9551a7e2183e03a3dfcbd046',1,'bench',1789999640.0,1790000000.0,'epilog',X'787D2D26230CCD5A4B8FDB3610FE430EC1F703287AC8B5D7DE0B7B775D2CDA240B6C73C8A1FFBDDF0C458A9428C97653A4875D98B686E2705EDF3C0618F17235D7EB393E27E7D439BC6815CD8B3467F37C7DBA3C4BEB0F30E4333462C6919797CF78F9184C46008FE46DD14E8295A9D19D0960A2B8F6A1EC32234DE8F6F53A849BAB62DC0DA0313BF4FC9A0F9AF3BADB30A486182610491F7F348ACC7C00EEFBAC7B6324C9BF02522083F5D64CB0C919EF9DA76FF16742E3A2B36F2F44C0AE5E16221D94D211048AFE0845AE3166254C4666F42A85333659A2D1F4CF2CDC79A5F021283A0E91D8A0A3E3D7D0FBB4CF342D362D64321A6F6D98E8B471C1125FFC7245EF5AC6874AE895B4899FA54783D6CED182B652643F1DB0AD5421242FE9507CA7CAC56069C1D7A241D6E3DE4A3680AD3DF2AD4FCAE442B939A983349EEE41F2BFFC821615EFBD601475F3F3CAE1DCB1C1C827E5B532C95864400CBFA5C657124A521EEA565DA8CE5B6A9384F7E91492B0D8EA649215CAE993761ABF1A1587C03BD38234EAA04FC661610D3608EEC49EC28238CBBE45E6131349B39C8D25B28AD6FDBCA263AE407BB9019590D571DC52DA7A4B7BE1136E9CBD122D647406FCF34767600ADB783F6F9A7C482957A17913F2DB06F71C7DD951A740374A5B5AAF343D95B17E53591AE40CAB5AD02073583C833D37F2071CD5048F1A419343282590FF521D679047401A22F8E86B32A148A4F765139964914EE45B6B120A6303C7E829A5002E9A538AE8357433461C7C4E2CA61D36528B115487A223AA250896D2FC35681F81603EFBDD18D88A1423EA1CFB30980CCFEE63E16C4A3F0C0EAB296D29757D5E8E5124BCD4A338527936C705908C5180F1DEFC7D8492AC81A4120EA5B63192B410C3019684366C82C9A4F1EB084E12BFC780922FEC0640A985828D758852AA0653922076707F96D304FC27C3A8D0DF584EE48662D370A2BDD81482DA2001F0F8761054C8A4465900DC2A1BCE220F0833526ED0B01554541B8A0F6FDD179E01B0D8925EC6CE37A7024020CB6400A1B0979E7286361D4177B910A04AA4397DF606F72B6D23561D8C8847C982157AEB7A4C84891C5C1050CDF7BAA0A9D83FE72BCA61F34EBD1507F2E105A5BB1216CE6A8F3BA91714967F3B23E3459BEDE98FB72FAF68A4B5AD44DCDCB8BD3DF711737F1F6BAE70D7DE6AFE9ABB84B55B4AA2DB688C42907323302FD68D5136D3D21BE1C57E63145BBC75DCE0BA1B76D005C699BF37278A5283B9A799576B5E385C175E78711F2F06143BBC20187F129C9CBD8B2764C9949273AAC68AC1CDEE3FCF28DB6180E0460901E840816BAF36AFFE7DF37A29230393ECF9123FA1F08016D5CF82FBFE9DC872CEBECFD34D8D79D529E0B45A7357E11B151C3230ABAD79A947CDF9230B2378D2F0FB110689D2B2D8EADABF3FBDBE7D13684D7D42BF50FC8EAAD9FB2B062BD029CEA5DFC6029F51BCE216D6A0C75FC617D6330BABBE7F68C56E5C12809193DC3DB5A64A894CCB4EA59507ACA047CBFD20B579E47EA85C307641458FBF7EA66A7CE36606025F72A52375178B321B07C4396B332251E5CAB13F2E768A742B753CB9F0104FD8E3C8AD1ECCACCC4EF5066E0D47DDCAADE5519E62BBF08995DBFC4BF5B04650809A353CF911B72B0B8656DC69C1E2572E998A0B4216CF8BCC163D0190FBC46B42EB83A7D581AF92027974A3AE2176CC36D344E45A3F52315494F196BB1DD0521F2352F746424001B33EE254B3805AF9687424DB13BB871CD0B681CD2C636CEFAFD729271C79949D01A91B3C0CE4D3047F9DB25FCDE2A21CA67A987E30CA89D8B16F87ECAFB41334776AE7FDF165E544936BBD282A748D17A5A9BEC222C3FE627FA069CD0F55A6AD81AB3C2774146AF47FE676EA6C1739EB32DB85DAE5B6DB794855FF3FB172CCB0F32CD6699CAD8F95186883CFDE9C6B5D0DB35EBE72E0DE19636D87557F79F9B618545DCD48C2BF2C6724DB89531CEE8659CEDC84D81BE6C4EFFC100F15D148E7DFFF00DFADC01A1819D5C1C18A24351800E03FA94A525B3DC3EAB2838D2822222288B02A5E7C9239F80CBE87373D78F7B08FD06FD02228220A22BDD2BDEA8C74F554D5A4AB525549FEFC4994DDA7F0FBBED96E3EFBEE85EF65CDE378893770A8CA385EB8231CA48CE36ABE834359C5B1363D1C784D633D9CE1902FFC5CEB11F6F1E1ECEA7E823D3E1A69D52EB077573AAF4E0EF6F3BAE5F509E3F369DD72D1A3BB9DD72D63239A665EB78C2CEA7E5EB7CC11DE0DF3BA6586E1715AAE741A041EA7E51513748DC7695939D73FC4E3B4C838B78FF1382DDBCDEEF3EB2FAEAFBF3C54E0E3A507CC2A7BBA08194165A4156504954258C58CA0520875CA082A123E4829808A11AB9C08548CA87222509450428AA028A3602982A48C82C79425652F784C5946F06541398B08AE2C292711992B44C84924E6B8A01C4506C744CC24001C88084130F0592640C1B71B942FAC11FE47B69B6F9F7EFDD57F9ED6569C0D3E92C55F460C66B952FC6610A331AF55EC1F2D8CD1AF5770BC17B3E9DEA8A0E9CBC59CDEACE0AEE78B39BE5541D7336B6EDFAEE0BECFCEFCFD4E95759FBC79FE6E05E72EE2B47F4FC1D0079C9EBD2FD9D023CEBF7F20D8D87B5C7EFBB0E463EF82FDF549C14D6F83FDE54951986E21F7F3474569BA85FC4F1F97C27473F43F7E524AD36E379FFEF092C4496B9146B57356EB324D6A37A3D63CCD6A3746AD59B26A77CEFA0CE4E5B37B763F80A7F28F9E7723D85CECDBA29D6062EC70274E330C25FC79928DCD67196F1AD55832D21F1BD558BFC8B96D54631794836E54634D94BD69546335887669CA76EECAB25B1AD0D3E941D1DB868C395EB27BDB383BDCBE0ADA36DBCDE3EE259E0222CF810F9110590E7CA0880899F810122264E203668F90221F3D788498D8E8C105A0CC8C632E4000308E59026430596E2923CFB3E59652E071B1DC52244ECE724B14397ACB2D85C47DB0DC120277649923CF98230B3ED88279B22984A5044F3612CE123CD97F0131ED535D18196DC11D8326071046D1CBC5C5CDC3CDC3CB4BCBF925E17078211408455E196E7E2154102A7EF8727A3E30E7FCBC1EE7F31388C3B08AE3B262C665829984674826F24C25A33CD3C928CF743281678ECD2C3C736C6660726C66713C3613B21E9391846332B07A3C33C5E231D922A6375BC4AD24C5BA9814E35C8FEF7F7FA248CE5D9F4572667D16E6CC3A0539B36E41CEAC5B9073D7053D675D08E7AE2BE1DC7565EB4CDC907A49B2217524D9C5EA24BB5895EC068A6437806656206416702BBB40A693ADEBF1CF2F1F2E0AB0A8E26651C5CDA28A4FC597E243517C29BE145F0AF950CA87E29D505094BC2B4A0A284A0A284B0A284B0A284B0A284B8AE27AFCFBCB8F5F7FFC78A39103A49003A4800629A0410A6890061AA4C1E6D660736BB0B835580534580534582D34582D34582D34C82134C80114C80114C801540107507571713DFEF8F9FBBB9F91DDBFAB186BF7AD8A91DDB72A266CDEAA98B079AB6296CD5B15BB6CDEAAD865F356B0437235EC985C0D3BC6AB61C77835ECA857C38EFA6C98519F0D33E2B361467D36ECA857C38E7A35EC5C8FBFFEFCEDDD9F8784D7860D7A366CD0970313F4383001FBC004EC174C20F5820AE1A554886779239EE58DE42C6F645F1134FB8AA099578498E7376E31CF6FDCA2D7376ED1E7776ED1E777C0EBF1329F8A2453F6AA99B2D7DB94BD01077BB774B0774B077AB774A8DAAD3854ED761CBA767B1D9BA4D7A1D15E87567B1D5AD3EB54C7F438D5717B9D6EDD8ADBA54BDC2E1D75BB74AEC7EBF5A9405F91017D4506E2890CC41318882730104F61249EC24A3C032BE10CAC8433B0415E840D728859E41013A441031488404110A4088216E1669AC0F5E87CC25B90780B126F417C1724A241221A24A201221A21A211148DA0C4884A8CA8C4804A0CA8C4808618D0A0018D1AD0A801CDF5E87C2A6E0DC8AD01B9352048038234204803726B406E0DC8AD05B9B5A040030A14A040711328BE14FF433E14F2CEE2F61F8EC633AA1819010100FEFF9000910091');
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
, "basis" INTEGER NOT NULL DEFAULT 0, "blamed_gpu_hours" REAL NOT NULL DEFAULT 0, reservation TEXT, failure TEXT, spread TEXT, cost REAL, unreported INTEGER NOT NULL DEFAULT 0, tone TEXT, headline TEXT, peak_cores REAL, wait_s REAL, "lost_gpu_hours" REAL NOT NULL DEFAULT 0, cores_to_feed REAL, smaller_gres_type TEXT, smaller_partition TEXT, "failure_kind" TEXT, "program" TEXT);
INSERT INTO "run_figures" VALUES(1,1789999640.0,1790000000.0,'demo','sim-bench','staff','gpu',NULL,NULL,1,9.99999999999999916733e-02,7.99357222222222135732e-02,7.99357222222222135732e-02,0.0,0.200643,0.167712,0.167712,'sm_active',2.39669119444444432553e-02,1.62139340800000019077e+10,0.0,0,0,1,4014885995,0.0,NULL,NULL,NULL,NULL,0,'warning','The job ended with an exception.',4.589696,NULL,7.99357222222222135732e-02,17.0,NULL,NULL,'exception','pytorch');
CREATE TABLE run_findings (
    run INTEGER NOT NULL,
    finding TEXT NOT NULL,
    severity TEXT NOT NULL,
    gpu_hours_at_stake REAL NOT NULL,  -- less excuses
    users_fault INTEGER NOT NULL, "cause" TEXT, "suspect_position" INTEGER, "suspect_count" INTEGER,
    PRIMARY KEY (run, finding)
) WITHOUT ROWID;
INSERT INTO "run_findings" VALUES(1,'starved','warning',7.60507222222222140084e-02,1,'workers',NULL,NULL);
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
, "cancelled_for" TEXT, resizes TEXT NOT NULL DEFAULT '[]', eligible REAL, alive_at REAL, script_hash TEXT, script_options TEXT NOT NULL DEFAULT 'null', submit_options TEXT NOT NULL DEFAULT 'null', steps TEXT NOT NULL DEFAULT '[]', pipeline TEXT, process TEXT);
INSERT INTO "runs" VALUES(1,'demo',1,1789999640.0,1790000000.0,'sim-bench','staff','gpu',NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,NULL,0.0,NULL,NULL,'[]','{}',NULL,NULL,NULL,NULL,NULL,0,NULL,'[]',NULL,NULL,NULL,'null','null','[]',NULL,NULL);
CREATE TABLE "runs_behind" (
   "run" INTEGER PRIMARY KEY,
   "records" INTEGER,
   "since" REAL
);
CREATE TABLE "seen_models" (
    cluster TEXT NOT NULL,
    node TEXT NOT NULL,
    model TEXT NOT NULL,
    mig_profile TEXT NOT NULL,
    first_seen REAL NOT NULL,
    last_seen REAL NOT NULL,
    PRIMARY KEY (cluster, node, model, mig_profile)
) WITHOUT ROWID;
INSERT INTO "seen_models" VALUES('demo','bench','NVIDIA H100 80GB HBM3','',1789999640.0,1790000000.0);
CREATE TABLE slurm_limits (
               cluster TEXT NOT NULL, whose TEXT NOT NULL, body TEXT NOT NULL,
               PRIMARY KEY (cluster, whose)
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
CREATE TABLE supply_days (
    day REAL NOT NULL,
    cluster TEXT NOT NULL,
    gpu_type TEXT NOT NULL,
    body TEXT NOT NULL,  -- JSON
    PRIMARY KEY (day, cluster, gpu_type)
) WITHOUT ROWID;
CREATE TABLE surveys (cluster TEXT PRIMARY KEY, body TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE "totals" (span TEXT NOT NULL DEFAULT '', period TEXT NOT NULL DEFAULT '', user TEXT NOT NULL DEFAULT '', account TEXT NOT NULL DEFAULT '', cluster TEXT NOT NULL DEFAULT '', partition TEXT NOT NULL DEFAULT '', qos TEXT NOT NULL DEFAULT '', state TEXT NOT NULL DEFAULT '', reservation TEXT NOT NULL DEFAULT '', failure TEXT NOT NULL DEFAULT '', failure_kind TEXT NOT NULL DEFAULT '', program TEXT NOT NULL DEFAULT '', model TEXT NOT NULL DEFAULT '', mig_profile TEXT NOT NULL DEFAULT '', first_of INTEGER NOT NULL DEFAULT '', pruned INTEGER NOT NULL DEFAULT '', started INTEGER NOT NULL, carried INTEGER NOT NULL, device_hours REAL NOT NULL DEFAULT 0, wasted_gpu_hours REAL NOT NULL DEFAULT 0, excused_gpu_hours REAL NOT NULL DEFAULT 0, gpu_util_hours REAL NOT NULL DEFAULT 0, gpu_util_sum REAL NOT NULL DEFAULT 0, sm_active_hours REAL NOT NULL DEFAULT 0, sm_active_sum REAL NOT NULL DEFAULT 0, energy_kwh REAL NOT NULL DEFAULT 0, energy_gpu_hours REAL NOT NULL DEFAULT 0, estimated_energy_kwh REAL NOT NULL DEFAULT 0, simulated_gpu_hours REAL NOT NULL DEFAULT 0, active REAL NOT NULL DEFAULT 0, underused REAL NOT NULL DEFAULT 0, running REAL NOT NULL DEFAULT 0, held REAL NOT NULL DEFAULT 0, empty REAL NOT NULL DEFAULT 0, idle REAL NOT NULL DEFAULT 0, unmeasured REAL NOT NULL DEFAULT 0, blamed_gpu_hours REAL NOT NULL DEFAULT 0, hung_gpu_hours REAL NOT NULL DEFAULT 0, unblamed_gpu_hours REAL NOT NULL DEFAULT 0, excused_hung_gpu_hours REAL NOT NULL DEFAULT 0, PRIMARY KEY (span, period, user, account, cluster, partition, qos, state, reservation, failure, failure_kind, program, model, mig_profile, first_of, pruned)) WITHOUT ROWID;
INSERT INTO "totals" VALUES('day','2026-09-21','sim-bench','staff','demo','gpu','','','','','exception','pytorch','NVIDIA H100 80GB HBM3','',15,0,1,0,9.99999996274709701538e-02,0.079935722053051,0.0,9.99999996274709701538e-02,2.00642999261617660522e-02,9.99999996274709701538e-02,1.67712001129984855651e-02,2.39669121801853179931e-02,9.99999996274709701538e-02,0.0,9.99999996274709701538e-02,1.67711945250630378723e-02,3.29308304935693740844e-03,0.0,7.66023891046643257141e-02,3.33333294838666915893e-03,0.0,0.0,0.0,0.0,0.0,0.0);
INSERT INTO "totals" VALUES('month','2026-09','sim-bench','staff','demo','gpu','','','','','exception','pytorch','NVIDIA H100 80GB HBM3','',15,0,1,0,9.99999996274709701538e-02,0.079935722053051,0.0,9.99999996274709701538e-02,2.00642999261617660522e-02,9.99999996274709701538e-02,1.67712001129984855651e-02,2.39669121801853179931e-02,9.99999996274709701538e-02,0.0,9.99999996274709701538e-02,1.67711945250630378723e-02,3.29308304935693740844e-03,0.0,7.66023891046643257141e-02,3.33333294838666915893e-03,0.0,0.0,0.0,0.0,0.0,0.0);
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
CREATE TABLE wait_totals (
    day REAL NOT NULL,
    cluster TEXT NOT NULL,
    user TEXT NOT NULL,  -- '' once it is pruned
    account TEXT NOT NULL,
    gpu_type TEXT NOT NULL,  -- '' if any of several would do
    partition TEXT NOT NULL,  -- with commas between
    qos TEXT NOT NULL,
    reason TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    new_jobs INTEGER NOT NULL,
    gpus REAL NOT NULL,
    new_gpus REAL NOT NULL,
    wait_s REAL NOT NULL,
    PRIMARY KEY (day, cluster, user, account, gpu_type, partition, qos, reason)
) WITHOUT ROWID;
CREATE TABLE waiting_jobs (
    cluster TEXT NOT NULL,
    user TEXT NOT NULL,
    account TEXT NOT NULL,
    jobs BLOB NOT NULL,  -- JSON, compressed with zlib
    PRIMARY KEY (cluster, user, account)
);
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
CREATE INDEX runs_by_pipeline ON runs (user, pipeline, start) WHERE pipeline IS NOT NULL;
CREATE INDEX runs_that_depend ON runs (user, start)
WHERE instr(submit_options || script_options, '"dependency"');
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
    wait_s,
    lost_gpu_hours,
    failure_kind,
    program
FROM run_figures JOIN runs ON id = run;
CREATE VIEW devices AS SELECT
    run, node, device, minor, model, mig_profile, parent_uuid, share, source,
    CAST(memory_peak_bytes AS INTEGER) AS memory_peak_bytes,
    memory_total_bytes, tensor_active, power_w, temperature_peak_c, suspect,
    (active + underused + running + held + empty + idle + unmeasured) AS gpu_hours, device_hours AS device_hours, held + empty + idle AS idle_gpu_hours, wasted_gpu_hours AS wasted_gpu_hours, excused_gpu_hours AS excused_gpu_hours, unmeasured AS unmeasured_gpu_hours, active, underused, running, held, empty, idle, min(1.0, gpu_util_sum / gpu_util_hours) AS gpu_util, gpu_util_hours AS gpu_util_hours, min(1.0, sm_active_sum / sm_active_hours) AS sm_active, sm_active_hours AS sm_active_hours, CASE WHEN energy_gpu_hours > 0 THEN energy_kwh END AS energy_kwh, simulated_gpu_hours AS simulated_gpu_hours, CASE WHEN throttle_known_hours > 0 THEN throttled_power_hours END AS throttled_power_hours, CASE WHEN throttle_known_hours > 0 THEN throttled_thermal_hours END AS throttled_thermal_hours, CASE WHEN throttle_known_hours > 0 THEN throttled_hardware_hours END AS throttled_hardware_hours, CASE WHEN ecc_known_hours + ecc_uncorrected > 0 THEN ecc_uncorrected END AS ecc_uncorrected, CASE WHEN (active + underused + running + held + empty + idle + unmeasured) > unmeasured OR xids THEN xids END AS xids, wasted_gpu_hours + blamed_gpu_hours AS recoverable_gpu_hours, hung_gpu_hours AS hung_gpu_hours, wasted_gpu_hours + blamed_gpu_hours + unblamed_gpu_hours + max(0.0, hung_gpu_hours - excused_hung_gpu_hours) AS lost_gpu_hours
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
    (active + underused + running + held + empty + idle + unmeasured) AS gpu_hours, device_hours AS device_hours, held + empty + idle AS idle_gpu_hours, wasted_gpu_hours AS wasted_gpu_hours, excused_gpu_hours AS excused_gpu_hours, unmeasured AS unmeasured_gpu_hours, active, underused, running, held, empty, idle, min(1.0, gpu_util_sum / gpu_util_hours) AS gpu_util, gpu_util_hours AS gpu_util_hours, min(1.0, sm_active_sum / sm_active_hours) AS sm_active, sm_active_hours AS sm_active_hours, CASE WHEN energy_gpu_hours > 0 THEN energy_kwh END AS energy_kwh, simulated_gpu_hours AS simulated_gpu_hours, wasted_gpu_hours + blamed_gpu_hours AS recoverable_gpu_hours, hung_gpu_hours AS hung_gpu_hours, wasted_gpu_hours + blamed_gpu_hours + unblamed_gpu_hours + max(0.0, hung_gpu_hours - excused_hung_gpu_hours) AS lost_gpu_hours,
    nullif(reservation, '') AS reservation,
    nullif(failure, '') AS failure,
    nullif(failure_kind, '') AS failure_kind,
    nullif(program, '') AS program
FROM totals WHERE span = 'day';
CREATE VIEW daily_devices AS SELECT
    period AS day,
    cluster,
    nullif(node, '') AS node,
    nullif(device, '') AS device,
    nullif(minor, '') AS minor,
    nullif(model, '') AS model,
    nullif(mig_profile, '') AS mig_profile,
    (active + underused + running + held + empty + idle + unmeasured) AS gpu_hours, device_hours AS device_hours, held + empty + idle AS idle_gpu_hours, wasted_gpu_hours AS wasted_gpu_hours, excused_gpu_hours AS excused_gpu_hours, unmeasured AS unmeasured_gpu_hours, active, underused, running, held, empty, idle, min(1.0, gpu_util_sum / gpu_util_hours) AS gpu_util, gpu_util_hours AS gpu_util_hours, min(1.0, sm_active_sum / sm_active_hours) AS sm_active, sm_active_hours AS sm_active_hours, CASE WHEN energy_gpu_hours > 0 THEN energy_kwh END AS energy_kwh, simulated_gpu_hours AS simulated_gpu_hours, CASE WHEN throttle_known_hours > 0 THEN throttled_power_hours END AS throttled_power_hours, CASE WHEN throttle_known_hours > 0 THEN throttled_thermal_hours END AS throttled_thermal_hours, CASE WHEN throttle_known_hours > 0 THEN throttled_hardware_hours END AS throttled_hardware_hours, CASE WHEN ecc_known_hours + ecc_uncorrected > 0 THEN ecc_uncorrected END AS ecc_uncorrected, CASE WHEN (active + underused + running + held + empty + idle + unmeasured) > unmeasured OR xids THEN xids END AS xids, wasted_gpu_hours + blamed_gpu_hours AS recoverable_gpu_hours, hung_gpu_hours AS hung_gpu_hours, wasted_gpu_hours + blamed_gpu_hours + unblamed_gpu_hours + max(0.0, hung_gpu_hours - excused_hung_gpu_hours) AS lost_gpu_hours
FROM device_totals WHERE span = 'day';
CREATE VIEW invoices AS SELECT
    invoiced_in,
    month,
    cluster,
    account,
    user,
    round(total(gpu_hours), 8) AS gpu_hours,
    round(sum(cost), 6) AS cost,
    nullif(currency, '') AS currency
FROM invoice_lines GROUP BY 1, 2, 3, 4, 5, 8;
CREATE VIEW invoice_items AS SELECT
    invoiced_in, month, cluster, account, user, model, mig_profile, gpu_hours, device_hours,
    rate, unit, unit_price, cost, credit, nullif(currency, '') AS currency
FROM invoice_lines;
CREATE VIEW trail AS SELECT
    id, datetime(at, 'unixepoch') AS made, at AS made_s, made_by, action, subject, detail, reason
FROM trail_entries;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('trail_entries',0);
COMMIT;
PRAGMA user_version = 7;
