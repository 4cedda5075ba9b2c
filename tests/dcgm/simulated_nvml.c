/* Simulated GPUs for a real nv-hostengine: as much of libnvidia-ml.so.1 as DCGM and jobgpu call.
 *
 * The file "gpus" beside the library lists the cards, such as "h100 h100:1,1,3 h100:4c2 a100": a
 * model, then the slices of each MIG instance. "4c2" is a 4-slice instance with two compute
 * instances. Only h100 has GPM. The file "faults" has one line: GPU, single-bit errors, double-bit
 * errors, PCIe replays, Xid. It is read at every call.
 *
 * Every figure is constant and differs from device to device; simulated_gpus.py has the same ones.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef unsigned int u32;
typedef unsigned long long u64;
enum { OK = 0, INVALID = 2, UNSUPPORTED = 3, NOT_FOUND = 6, TIMEOUT = 10 };
enum { CARD_SLICES = 7, MIB = 1 << 20, XID_EVENT = 8 };

typedef struct Device {
    struct Device *card, *instance; /* a card is its own card; only a compute instance has both */
    struct Device *instances[CARD_SLICES], *computes[CARD_SLICES];
    u32 index, slices, instance_count, compute_count, compute_id, hopper;
} Device;
typedef struct { u32 gpu, single_bit, double_bit, replays, xid; } Faults;

static Device cards[16];
static u32 card_count;
static const u32 profile_slices[] = {1, 2, 3, 4, 7};
static const u32 profile_ids[] = {19, 14, 9, 5, 0};

static void add_instance(Device *card, u32 slices, u32 computes) {
    Device *instance = calloc(1, sizeof *instance);
    *instance = (Device){.card = card, .index = card->instance_count, .slices = slices};
    card->instances[card->instance_count++] = instance;
    for (u32 id = 0; id < computes; id++) {
        Device *compute = calloc(1, sizeof *compute);
        *compute = (Device){.card = card, .instance = instance, .slices = slices / computes, .compute_id = id};
        instance->computes[instance->compute_count++] = card->computes[card->compute_count++] = compute;
    }
}

static FILE *open_beside_library(const char *name) {
    Dl_info self;
    char path[4096];
    dladdr(profile_ids, &self);
    int folder_length = strrchr(self.dli_fname, '/') - self.dli_fname;
    snprintf(path, sizeof path, "%.*s/%s", folder_length, self.dli_fname, name);
    return fopen(path, "r");
}

__attribute__((constructor)) static void read_cards(void) {
    char line[1024];
    FILE *file = open_beside_library("gpus");
    char *rest = fgets(line, sizeof line, file);
    fclose(file);
    for (char *word; (word = strsep(&rest, " ")); card_count++) {
        Device *card = &cards[card_count];
        *card = (Device){.card = card, .index = card_count, .hopper = word[0] == 'h'};
        for (char *at = strchr(word, ':'); at && *at;) {
            u32 slices = strtoul(at + 1, &at, 10);
            add_instance(card, slices, *at == 'c' ? strtoul(at + 1, &at, 10) : 1);
        }
    }
}

static Faults read_faults(void) {
    Faults f = {0};
    FILE *file = open_beside_library("faults");
    if (!file) return f;
    if (fscanf(file, "%u %u %u %u %u", &f.gpu, &f.single_bit, &f.double_bit, &f.replays, &f.xid) != 5) f = (Faults){0};
    fclose(file);
    return f;
}

static u64 now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * 1000000ull + now.tv_nsec / 1000;
}

static Faults faults_of(Device *d) { Faults f = read_faults(); return f.gpu == d->card->index ? f : (Faults){0}; }
static u32 instance_id(Device *instance) { return instance->index + 3; }
static u32 power_w(Device *d) { return 300 + 10 * d->card->index; }
static u64 energy_mj(Device *d) { return (now_us() / 1000 % 10000000000ull) * power_w(d); }
static u32 sm_count(Device *d, u32 slices) { return slices * (d->card->hopper ? 16 : 14); }
static u32 sm_percent(Device *d) {
    if (d->instance) d = d->instance;
    return d == d->card ? 80 + d->index : 10 + CARD_SLICES * d->card->index + d->index;
}

#define GETTER(name, type, value) int nvmlDeviceGet##name(Device *d, type *out) { *out = (value); return OK; }
#define SUCCEEDS(name) int name(void) { return OK; }
#define REFUSES(name) int name(void) { return UNSUPPORTED; }

SUCCEEDS(nvmlInit) SUCCEEDS(nvmlInit_v2) SUCCEEDS(nvmlInitWithFlags) SUCCEEDS(nvmlShutdown)
SUCCEEDS(nvmlEventSetFree) SUCCEEDS(nvmlDeviceRegisterEvents) SUCCEEDS(nvmlDeviceValidateInforom)
REFUSES(nvmlDeviceGetNvLinkState) REFUSES(nvmlDeviceGetPcieThroughput) REFUSES(nvmlDeviceGetAccountingMode)
REFUSES(nvmlDeviceGetRetiredPages) REFUSES(nvmlDeviceGetSerial) REFUSES(nvmlDeviceGetViolationStatus)
GETTER(Index, u32, d->card->index) GETTER(MinorNumber, u32, d->card->index) GETTER(Brand, u32, 2)
GETTER(Architecture, u32, d->card->hopper ? 9 : 7) GETTER(VirtualizationMode, u32, 0)
GETTER(PersistenceMode, u32, 1) GETTER(MaxMigDeviceCount, u32, CARD_SLICES)
GETTER(PowerUsage, u32, 1000 * power_w(d)) GETTER(EnforcedPowerLimit, u32, 700000)
GETTER(PowerManagementLimit, u32, 700000) GETTER(TotalEnergyConsumption, u64, energy_mj(d))
GETTER(CurrentClocksEventReasons, u64, 0) GETTER(CurrentClocksThrottleReasons, u64, 0)
GETTER(PcieReplayCounter, u32, faults_of(d).replays) GETTER(CurrPcieLinkGeneration, u32, 4)
GETTER(CurrPcieLinkWidth, u32, 16) GETTER(GpuInstanceId, u32, instance_id(d->instance))
GETTER(ComputeInstanceId, u32, d->compute_id) GETTER(DeviceHandleFromMigDeviceHandle, Device *, d->card)
GETTER(ComputeRunningProcesses, u32, 0) GETTER(ComputeRunningProcesses_v2, u32, 0)
GETTER(ComputeRunningProcesses_v3, u32, 0) GETTER(GraphicsRunningProcesses, u32, 0)
GETTER(GraphicsRunningProcesses_v2, u32, 0) GETTER(GraphicsRunningProcesses_v3, u32, 0)
GETTER(MPSComputeRunningProcesses_v3, u32, 0) GETTER(SupportedEventTypes, u64, XID_EVENT)

const char *nvmlErrorString(int code) { return "simulated NVML error"; }
int nvmlSystemGetDriverVersion(char *out, u32 size) { snprintf(out, size, "580.0.0"); return OK; }
int nvmlSystemGetNVMLVersion(char *out, u32 size) { snprintf(out, size, "13.580.0.0"); return OK; }
int nvmlDeviceGetCount_v2(u32 *out) { *out = card_count; return OK; }
int nvmlDeviceGetCount(u32 *out) { return nvmlDeviceGetCount_v2(out); }
int nvmlDeviceGetHandleByIndex_v2(u32 i, Device **out) { *out = &cards[i]; return i < card_count ? OK : INVALID; }
int nvmlDeviceGetHandleByIndex(u32 i, Device **out) { return nvmlDeviceGetHandleByIndex_v2(i, out); }
int nvmlDeviceGetTemperature(Device *d, int sensor, u32 *out) { *out = 60; return OK; }
int nvmlDeviceGetClockInfo(Device *d, int clock, u32 *out) { *out = 1980; return OK; }
int nvmlDeviceGetMaxClockInfo(Device *d, int clock, u32 *out) { *out = 1980; return OK; }
int nvmlDeviceGetProcessUtilization(void) { return NOT_FOUND; }
int nvmlDeviceGetCudaComputeCapability(Device *d, int *major, int *minor) {
    *major = d->card->hopper ? 9 : 8, *minor = 0;
    return OK;
}

int nvmlDeviceGetName(Device *d, char *out, u32 size) {
    int used = snprintf(out, size, "Simulated %s", d->card->hopper ? "H100" : "A100");
    if (!d->instance) return OK;
    used += snprintf(out + used, size - used, " MIG ");
    if (d->slices < d->instance->slices) used += snprintf(out + used, size - used, "%uc.", d->slices);
    snprintf(out + used, size - used, "%ug.%ugb", d->instance->slices, 10 * d->instance->slices);
    return OK;
}

int nvmlDeviceGetUUID(Device *d, char *out, u32 size) {
    snprintf(out, size, "%s-00000000-0000-0000-%04u-%06u%06u", d->instance ? "MIG" : "GPU", d->card->index,
             d->instance ? instance_id(d->instance) : 0, d->compute_id);
    return OK;
}

typedef struct { char legacy[16]; u32 domain, bus, device, device_id, subsystem_id; char bus_id[32]; } PciInfo;
int nvmlDeviceGetPciInfo_v3(Device *d, PciInfo *out) {
    *out = (PciInfo){.bus = d->card->index + 1, .device_id = d->card->hopper ? 0x233010de : 0x20b210de};
    sprintf(out->legacy, "0000:%02X:00.0", out->bus & 0xff);
    sprintf(out->bus_id, "00000000:%02X:00.0", out->bus);
    return OK;
}

int nvmlDeviceGetUtilizationRates(Device *d, u32 out[2]) {
    out[0] = 90, out[1] = 30;
    return d->card->instance_count ? UNSUPPORTED : OK;
}

typedef struct { u64 time_us, value; } Sample;
int nvmlDeviceGetSamples(Device *d, int kind, u64 since_us, int *type, u32 *count, Sample *out) {
    if (d->card->instance_count) return UNSUPPORTED;
    *type = 1, *count = 1;
    if (out) *out = (Sample){now_us(), kind == 1 ? 90 : 30};
    return OK;
}

typedef struct { u32 version; u64 total, reserved, free, used; } Memory;
int nvmlDeviceGetMemoryInfo_v2(Device *d, Memory *out) {
    out->total = (u64)MIB * (d->instance ? 10240 * d->instance->slices : 81920);
    out->used = (u64)MIB * 100 * sm_percent(d);
    out->reserved = 0, out->free = out->total - out->used;
    return OK;
}

int nvmlDeviceGetTotalEccErrors(Device *d, int uncorrected, int lifetime, u64 *out) {
    *out = uncorrected ? faults_of(d).double_bit : faults_of(d).single_bit;
    return OK;
}

typedef struct { u32 id, scope; long long time_us, latency_us; int type, status; u64 value; } Field;
int nvmlDeviceGetFieldValues(Device *d, int count, Field *fields) {
    for (Field *f = fields; f < fields + count; f++) {
        f->time_us = now_us(), f->type = 3, f->status = OK;
        switch (f->id) {
        case 3: f->value = faults_of(d).single_bit; break;
        case 4: f->value = faults_of(d).double_bit; break;
        case 83: f->value = energy_mj(d); break;
        case 94: f->value = faults_of(d).replays; break;
        case 185: case 186: f->value = 1000 * power_w(d); break;
        default: f->status = UNSUPPORTED;
        }
    }
    return OK;
}

typedef struct { Device *device; u64 type, data; u32 instance_id, compute_id; } Event;
int nvmlEventSetCreate(void **out) { *out = cards; return OK; }
int nvmlEventSetWait_v2(void *set, Event *out, u32 wait_ms) {
    static u32 delivered;
    Faults f = read_faults();
    int fresh = f.xid && f.xid != delivered;
    delivered = f.xid;
    if (!fresh) return usleep(1000 * (wait_ms < 100 ? wait_ms : 100)), TIMEOUT;
    *out = (Event){&cards[f.gpu], XID_EVENT, f.xid, -1, -1};
    return OK;
}

/* MIG */

int nvmlDeviceGetMigMode(Device *d, u32 *current, u32 *pending) { *current = *pending = d->instance_count > 0; return OK; }
int nvmlDeviceIsMigDeviceHandle(Device *d, u32 *out) { *out = d->instance != NULL; return OK; }
int nvmlDeviceGetMigDeviceHandleByIndex(Device *d, u32 i, Device **out) {
    return i < d->compute_count ? *out = d->computes[i], OK : NOT_FOUND;
}

typedef struct { u32 sms, engines[5], instance_slices, compute_slices; u64 memory_mib; } Attributes;
int nvmlDeviceGetAttributes_v2(Device *d, Attributes *out) {
    if (!d->instance) return UNSUPPORTED;
    *out = (Attributes){sm_count(d, d->slices), {0}, d->instance->slices, d->slices, 10240 * d->instance->slices};
    return OK;
}

typedef struct { u32 id, p2p, slices, count, sms, engines[5]; u64 memory_mib; } InstanceProfile;
int nvmlDeviceGetGpuInstanceProfileInfo(Device *d, u32 i, InstanceProfile *out) {
    if (i >= 5) return INVALID;
    u32 slices = profile_slices[i];
    *out = (InstanceProfile){profile_ids[i], 0, slices, CARD_SLICES / slices, sm_count(d, slices), {0}, 10240 * slices};
    return OK;
}

typedef struct { u32 id, slices, count, sms, engines[5]; } ComputeProfile;
int nvmlGpuInstanceGetComputeInstanceProfileInfo(Device *d, u32 i, u32 engine, ComputeProfile *out) {
    if (i >= 5) return INVALID;
    if (profile_slices[i] > d->slices) return UNSUPPORTED;
    *out = (ComputeProfile){i, profile_slices[i], d->slices / profile_slices[i], sm_count(d, profile_slices[i])};
    return OK;
}

static u32 profile_of(Device *d) { return d->slices == CARD_SLICES ? 4 : d->slices - 1; }

int nvmlDeviceGetGpuInstances(Device *d, u32 profile_id, Device **out, u32 *count) {
    *count = 0;
    for (u32 i = 0; i < d->instance_count; i++)
        if (profile_ids[profile_of(d->instances[i])] == profile_id) out[(*count)++] = d->instances[i];
    return OK;
}

int nvmlGpuInstanceGetComputeInstances(Device *d, u32 profile_id, Device **out, u32 *count) {
    *count = 0;
    for (u32 i = 0; i < d->compute_count; i++)
        if (profile_of(d->computes[i]) == profile_id) out[(*count)++] = d->computes[i];
    return OK;
}

typedef struct { Device *card; u32 id, profile_id, start, size; } InstanceInfo;
int nvmlGpuInstanceGetInfo(Device *d, InstanceInfo *out) {
    *out = (InstanceInfo){d->card, instance_id(d), profile_ids[profile_of(d)], d->index, d->slices};
    return OK;
}

typedef struct { Device *card, *instance; u32 id, profile_id, start, size; } ComputeInfo;
int nvmlComputeInstanceGetInfo_v2(Device *d, ComputeInfo *out) {
    *out = (ComputeInfo){d->card, d->instance, d->compute_id, profile_of(d), d->compute_id, d->slices};
    return OK;
}
int nvmlComputeInstanceGetInfo(Device *d, ComputeInfo *out) { return nvmlComputeInstanceGetInfo_v2(d, out); }

/* GPM: a sample only remembers its device. */

int nvmlGpmQueryDeviceSupport(Device *d, u32 out[2]) { out[1] = d->card->hopper; return OK; }
int nvmlGpmSampleAlloc(Device ***out) { *out = calloc(1, sizeof **out); return OK; }
int nvmlGpmSampleFree(Device **sample) { free(sample); return OK; }
int nvmlGpmSampleGet(Device *d, Device **sample) { *sample = d; return OK; }
int nvmlGpmMigSampleGet(Device *d, u32 id, Device **sample) { *sample = d->instances[id - 3]; return OK; }

typedef struct { u32 id; int status; double value; char *names[3]; } Metric;
typedef struct { u32 version, count; Device **first, **second; Metric metrics[]; } Metrics;
int nvmlGpmMetricsGet(Metrics *request) {
    double sm = sm_percent(*request->second);
    for (Metric *m = request->metrics; m < request->metrics + request->count; m++) {
        m->status = OK;
        m->value = m->id == 1 ? sm + 5 : m->id == 2 ? sm : m->id < 20 ? sm / 2 : 100 /* MiB/s */;
    }
    return OK;
}
