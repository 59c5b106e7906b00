/* Stands in for libnvidia-ml.so.1: four GPUs on each host, with NVML's names, units and error codes.
 *
 * GPU n draws 300 + 100 n watts, and its energy counter follows. FAKE_NVML is a list of faults:
 *   hot=N      GPU N is throttled for heat, and its clock is halved
 *   lost=N     every query of GPU N fails, as after it has fallen off the bus
 *   powerless  no GPU reports power or energy
 *   old        there is no energy counter, as before Volta
 *   nodriver   the library is there and the kernel's driver is not
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, DRIVER_NOT_LOADED = 9, GPU_IS_LOST = 15 };
typedef unsigned long long u64;
/* A handle is a pointer, and this one does not fit in 32 bits. */
static const u64 FIRST = 0x7f0000000000;

static int has(const char *fault) { return getenv("FAKE_NVML") && strstr(getenv("FAKE_NVML"), fault); }

static int is(const char *fault, u64 gpu) {
    char word[32];
    snprintf(word, sizeof word, "%s=%llu", fault, gpu - FIRST);
    return has(word);
}

static int status(u64 gpu) { return gpu - FIRST > 3 ? INVALID_ARGUMENT : is("lost", gpu) ? GPU_IS_LOST : SUCCESS; }
static u64 watts(u64 gpu) { return 300 + 100 * (gpu - FIRST); }

int nvmlInit_v2(void) { return has("nodriver") ? DRIVER_NOT_LOADED : SUCCESS; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 4, SUCCESS; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, u64 *gpu) { return *gpu = FIRST + index, status(*gpu); }
int nvmlDeviceGetName(u64 gpu, char *name, unsigned size) { return snprintf(name, size, "NVIDIA GB200"), status(gpu); }

int nvmlDeviceGetUUID(u64 gpu, char *uuid, unsigned size) {
    char host[64];
    gethostname(host, sizeof host);
    return snprintf(uuid, size, "GPU-%s-%llu", host, gpu - FIRST), status(gpu);
}

int nvmlDeviceGetPowerUsage(u64 gpu, unsigned *milliwatts) {
    return *milliwatts = 1000 * watts(gpu), has("powerless") ? NOT_SUPPORTED : status(gpu);
}

int nvmlDeviceGetTotalEnergyConsumption(u64 gpu, u64 *millijoules) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *millijoules = watts(gpu) * (now.tv_sec * 1000 + now.tv_nsec / 1000000);
    return has("powerless") || has("old") ? NOT_SUPPORTED : status(gpu);
}

int nvmlDeviceGetUtilizationRates(u64 gpu, unsigned *rates) { return rates[0] = 80, rates[1] = 30, status(gpu); }

int nvmlDeviceGetMemoryInfo(u64 gpu, u64 *bytes) {
    return bytes[0] = 184ULL << 30, bytes[1] = 34ULL << 30, bytes[2] = 150ULL << 30, status(gpu);
}

int nvmlDeviceGetClockInfo(u64 gpu, int clock, unsigned *mhz) {
    return *mhz = clock == 2 ? 4000 : is("hot", gpu) ? 1000 : 2000, status(gpu);
}

int nvmlDeviceGetTemperature(u64 gpu, int sensor, unsigned *celsius) {
    return *celsius = is("hot", gpu) ? 90 : 60, sensor ? INVALID_ARGUMENT : status(gpu);
}

int nvmlDeviceGetCurrentClocksEventReasons(u64 gpu, u64 *reasons) {
    return *reasons = is("hot", gpu) ? 0x20 : 0, status(gpu);
}
