/* The part of NVML that we call. It uses no libc, so that any loader takes it.
   The test defines CARDS, INIT, CUDA, CUDA_INIT and TAKEN. A negative figure is an NVML error code. */
typedef struct Card {
  const char *uuid, *name;
  long total, free, temperature, load, pstate, clocks, lost;
  const struct Card *slice;
  int major, minor;
} Card;

static const Card slice = {"MIG-5111ce", "MIG 1g.10gb", 10000, 1000, -3, -3, -3, -3};
static const Card cards[] = {CARDS};

#define GIVE(figure, assignment) return (figure) < 0 ? -(figure) : ((assignment), 0)

static int copy(const char *text, char *out) {
  while ((*out++ = *text++)) {}
  return 0;
}

static long call(long number, long a, long b, long c) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
  return number;
}

/* A process takes memory by adding its card, pid and MiB to the file TAKEN, until it ends. */
typedef struct { long pid, bytes, instances; } Taker;
static int takers(const Card *c, Taker *out, long *bytes) {
  enum { READ = 0, OPEN = 2, CLOSE = 3, KILL = 62 };
  long file = call(OPEN, (long)TAKEN, 0, 0), entry[3], count = 0;
  while (call(READ, file, (long)entry, sizeof entry) == sizeof entry) {
    if (c != &cards[entry[0]] || call(KILL, entry[1], 0, 0)) continue;
    if (out) out[count] = (Taker){entry[1], entry[2] << 20, 0};
    *bytes += entry[2] << 20, count++;
  }
  call(CLOSE, file, 0, 0);
  return count;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Card *c, unsigned *count, Taker *out) {
  long bytes = 0;
  return (*count = takers(c, out, &bytes)) && !out ? 7 : 0; /* That asks for a larger array. */
}

int nvmlInitWithFlags(int flags) { return INIT; }
/* The same file stands for libcuda. With these, Triton would take it for one too. */
#if CUDA
int cuDriverGetVersion(int *out) { GIVE(0, *out = CUDA); }
int cuInit(int flags) { return CUDA_INIT; }
int cuGetErrorName(int code, const char **out) { GIVE(0, *out = "CUDA_ERROR"); }
#endif

int nvmlShutdown(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *out) { GIVE(0, *out = sizeof cards / sizeof(Card)); }
int nvmlDeviceGetHandleByIndex_v2(unsigned i, const Card **out) { GIVE(cards[i].lost, *out = &cards[i]); }
int nvmlDeviceGetUUID(Card *c, char *out, unsigned size) { return copy(c->uuid, out); }
int nvmlDeviceGetName(Card *c, char *out, unsigned size) { return copy(c->name, out); }
int nvmlDeviceGetMemoryInfo(Card *c, long *out) {
  long taken = 0;
  takers(c, 0, &taken);
  GIVE(c->total, (out[0] = c->total << 20, out[1] = (c->free << 20) - taken, out[2] = out[0] - out[1]));
}
int nvmlDeviceGetTemperature(Card *c, int sensor, unsigned *out) { GIVE(c->temperature, *out = c->temperature); }
int nvmlDeviceGetUtilizationRates(Card *c, unsigned *out) { GIVE(c->load, *out = c->load); }
int nvmlDeviceGetPerformanceState(Card *c, unsigned *out) { GIVE(c->pstate, *out = c->pstate); }
/* Only the old name, as in a driver before 535. */
int nvmlDeviceGetCurrentClocksThrottleReasons(Card *c, long *out) { GIVE(c->clocks, *out = c->clocks); }
int nvmlDeviceGetMaxMigDeviceCount(Card *c, unsigned *out) { GIVE(0, *out = c->slice ? 2 : 0); }
int nvmlDeviceGetMigDeviceHandleByIndex(Card *c, unsigned i, const Card **out) { GIVE(i ? 0 : -6, *out = c->slice); }
int nvmlDeviceGetCudaComputeCapability(Card *c, int *major, int *minor) { GIVE(c->major ? 0 : -3, (*major = c->major, *minor = c->minor)); }
int nvmlDeviceGetGpuInstanceId(Card *c, unsigned *out) { GIVE(0, *out = 7); }
int nvmlDeviceGetComputeInstanceId(Card *c, unsigned *out) { GIVE(0, *out = 0); }
