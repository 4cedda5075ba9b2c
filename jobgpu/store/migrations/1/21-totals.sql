-- Totals for each day and for each month. An unknown key is ''. `started` counts the runs that
-- began in the period, and `carried` those that were under way at its start. Rows that are
-- `pruned` hold runs that have been deleted, and are the only ones that cannot be made anew.

CREATE TABLE periods (
    span TEXT NOT NULL,  -- 'day' or 'month'
    period TEXT NOT NULL,  -- 2026-03-01 or 2026-03
    start REAL NOT NULL,
    end REAL NOT NULL,
    PRIMARY KEY (span, start)
) WITHOUT ROWID;

CREATE TABLE totals (
    span TEXT NOT NULL,
    period TEXT NOT NULL,
    user TEXT NOT NULL,
    account TEXT NOT NULL,
    cluster TEXT NOT NULL,
    partition TEXT NOT NULL,
    qos TEXT NOT NULL,
    state TEXT NOT NULL,
    model TEXT NOT NULL,
    mig_profile TEXT NOT NULL,
    first_of INTEGER NOT NULL,
    pruned INTEGER NOT NULL,
    started INTEGER NOT NULL,
    carried INTEGER NOT NULL,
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
    PRIMARY KEY (
        span, period, user, account, cluster, partition, qos, state, model, mig_profile,
        first_of, pruned
    )
) WITHOUT ROWID;
CREATE INDEX totals_emptied ON totals (started) WHERE started + carried = 0;

CREATE TABLE finding_totals (
    span TEXT NOT NULL,
    period TEXT NOT NULL,
    user TEXT NOT NULL,
    account TEXT NOT NULL,
    cluster TEXT NOT NULL,
    partition TEXT NOT NULL,
    qos TEXT NOT NULL,
    state TEXT NOT NULL,
    model TEXT NOT NULL,
    mig_profile TEXT NOT NULL,
    finding TEXT NOT NULL,
    first_of INTEGER NOT NULL,
    pruned INTEGER NOT NULL,
    started INTEGER NOT NULL,
    carried INTEGER NOT NULL,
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
    gpu_hours_at_stake REAL NOT NULL,
    PRIMARY KEY (
        span, period, user, account, cluster, partition, qos, state, model, mig_profile, finding,
        first_of, pruned
    )
) WITHOUT ROWID;
CREATE INDEX finding_totals_emptied ON finding_totals (started) WHERE started + carried = 0;

CREATE TABLE device_totals (
    span TEXT NOT NULL,
    period TEXT NOT NULL,
    cluster TEXT NOT NULL,
    node TEXT NOT NULL,
    device TEXT NOT NULL,
    minor NOT NULL,
    model TEXT NOT NULL,
    mig_profile TEXT NOT NULL,
    first_of INTEGER NOT NULL,
    pruned INTEGER NOT NULL,
    started INTEGER NOT NULL,
    carried INTEGER NOT NULL,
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
    PRIMARY KEY (span, period, cluster, node, device, minor, model, mig_profile, first_of, pruned)
) WITHOUT ROWID;
CREATE INDEX device_totals_emptied ON device_totals (started) WHERE started + carried = 0;
