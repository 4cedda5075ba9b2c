-- What analysis made of each run. store/change.py keeps these tables, and can make them anew.

-- It repeats the run's keys, so that totals can be retracted after the run has changed or gone.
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
);
CREATE INDEX run_figures_by_time ON run_figures (until, start);
CREATE INDEX run_figures_by_user ON run_figures (user, until);

CREATE TABLE run_findings (
    run INTEGER NOT NULL,
    finding TEXT NOT NULL,
    severity TEXT NOT NULL,
    gpu_hours_at_stake REAL NOT NULL,  -- less excuses
    users_fault INTEGER NOT NULL,
    PRIMARY KEY (run, finding)
) WITHOUT ROWID;

-- The columns from device_hours on add up. A mean is its _sum over its _hours.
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
    first_of INTEGER NOT NULL,  -- the groupings in which this row counts its run: store/measures.py
    device_hours REAL NOT NULL,
    active REAL NOT NULL,
    underused REAL NOT NULL,
    running REAL NOT NULL,
    held REAL NOT NULL,
    empty REAL NOT NULL,
    idle REAL NOT NULL,
    unmeasured REAL NOT NULL,
    wasted_gpu_hours REAL NOT NULL,
    excused_gpu_hours REAL NOT NULL,
    gpu_util_hours REAL NOT NULL,
    gpu_util_sum REAL NOT NULL,
    sm_active_hours REAL NOT NULL,
    sm_active_sum REAL NOT NULL,
    energy_kwh REAL NOT NULL,
    energy_gpu_hours REAL NOT NULL,
    estimated_energy_kwh REAL NOT NULL,
    simulated_gpu_hours REAL NOT NULL,
    throttled_power_hours REAL NOT NULL,
    throttled_thermal_hours REAL NOT NULL,
    throttled_hardware_hours REAL NOT NULL,
    throttle_known_hours REAL NOT NULL,
    ecc_known_hours REAL NOT NULL,
    ecc_uncorrected REAL NOT NULL,
    xids REAL NOT NULL,
    PRIMARY KEY (run, position)
) WITHOUT ROWID;

-- A run's devices of one kind, added up.
CREATE TABLE kind_figures (
    run INTEGER NOT NULL,
    model TEXT NOT NULL,
    mig_profile TEXT NOT NULL,
    first_of INTEGER NOT NULL,
    device_hours REAL NOT NULL,
    active REAL NOT NULL,
    underused REAL NOT NULL,
    running REAL NOT NULL,
    held REAL NOT NULL,
    empty REAL NOT NULL,
    idle REAL NOT NULL,
    unmeasured REAL NOT NULL,
    wasted_gpu_hours REAL NOT NULL,
    excused_gpu_hours REAL NOT NULL,
    gpu_util_hours REAL NOT NULL,
    gpu_util_sum REAL NOT NULL,
    sm_active_hours REAL NOT NULL,
    sm_active_sum REAL NOT NULL,
    energy_kwh REAL NOT NULL,
    energy_gpu_hours REAL NOT NULL,
    estimated_energy_kwh REAL NOT NULL,
    simulated_gpu_hours REAL NOT NULL,
    PRIMARY KEY (run, model, mig_profile)
) WITHOUT ROWID;
