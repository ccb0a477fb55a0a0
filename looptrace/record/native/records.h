// The layouts of looptrace/format.py that C++ writes.
#pragma once

#include <time.h>

#include <cstdint>

namespace looptrace {

constexpr uint32_t kFormatVersion = 2;
constexpr int kEventStream = 1, kSampleStream = 2, kNoteStream = 3;
constexpr int64_t kUnknown = -1;

enum class Outcome : uint16_t { kOpen, kDone, kExhausted, kRaised };

// `tid` is written last as it begins, and `outcome` last as it ends, so that a kill leaves no half of either.
struct Record {
  int64_t cpu, queued, end;
  int32_t count;
  uint16_t outcome, kind;
  int64_t start, value;
  uint32_t subject;
  int32_t epoch, batch;
  uint32_t tid;

  void Publish(uint32_t thread) { __atomic_store_n(&tid, thread, __ATOMIC_RELEASE); }
  void SetOutcome(Outcome how) { __atomic_store_n(&outcome, static_cast<uint16_t>(how), __ATOMIC_RELEASE); }
};
static_assert(sizeof(Record) == 64);

inline int64_t Now(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000LL + time.tv_nsec;
}

}  // namespace looptrace
