// The part of the mock that is in C: what needs a header's layout, what must work before Python
// has loaded the rest or after it has shut down, and what must be quick.
#include <driver_types.h>
#include <string.h>

int cuDriverGetVersion(int *version) { *version = 13000; return 0; }

void mock_describe(struct cudaDeviceProp *card, int capability, size_t memory, int processors) {
  memset(card, 0, sizeof *card);
  strcpy(card->name, "Mock card");
  card->major = capability / 10;
  card->minor = capability % 10;
  card->totalGlobalMem = memory;
  card->multiProcessorCount = processors;
  card->warpSize = 32;
}

int mock_nothing(void) { return 0; }
int mock_zero(int *out) { *out = 0; return 0; }
int mock_context(size_t *out) { *out = 64; return 0; }

// Handles do not fit in 32 bits, so one that is passed as a C int is noticed.
int mock_handle(size_t *out) {
  static size_t last = 1ul << 41;
  *out = __atomic_add_fetch(&last, 16, __ATOMIC_RELAXED);
  return 0;
}

// The rest serves MOCKCARD_NULL=fast.
long mock_launches;
size_t mock_captured_stream;

int mock_launch(void) { mock_launches++; return 0; }

int mock_copy(void *to, const void *from, size_t size, int kind) {
  if (kind == cudaMemcpyDeviceToHost) memset(to, 0, size);
  return mock_launch();
}

int mock_is_capturing(size_t stream, int *out) {
  *out = stream && stream == mock_captured_stream;
  return 0;
}
