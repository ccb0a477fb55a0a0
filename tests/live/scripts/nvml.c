/* Stands in for NVIDIA's library, which needs a GPU. GPU n is always 30 + n per cent busy. */
#include <stdio.h>

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned* count) { return *count = 4, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long* handle) { return *handle = 0x7f0000000000 + index, 0; }
int nvmlDeviceGetUUID(long handle, char* uuid, unsigned size) { return snprintf(uuid, size, "GPU-%lx-0", handle), 0; }
int nvmlDeviceGetName(long handle, char* name, unsigned size) { return snprintf(name, size, "A stand-in"), 0; }

int nvmlDeviceGetUtilizationRates(long handle, unsigned* rates) {
  const long index = handle - 0x7f0000000000;
  return index == 3 ? 3 /* not supported, as under MIG */ : (rates[0] = 30 + index, rates[1] = 0);
}
