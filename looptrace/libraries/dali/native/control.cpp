#include "control.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

#include "../../../record/native/records.h"

namespace looptrace {
namespace {

enum Word { kWriteErrno = 4, kBudget, kUsed, kThinnedAt, kSpentAt, kWriteFailedAt, kWords };

constexpr size_t kMapped = kWords * sizeof(int64_t);
constexpr size_t kSmallestSegment = 4096, kLargestSegment = 1 << 20, kFewestSegments = 256;

}  // namespace

Control::Control(const char* path) {
  const int descriptor = open(path, O_RDWR | O_CLOEXEC);
  if (descriptor < 0) return;
  const bool is_whole = lseek(descriptor, 0, SEEK_END) >= static_cast<off_t>(kMapped);
  void* mapping = is_whole ? mmap(nullptr, kMapped, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0) : MAP_FAILED;
  if (mapping != MAP_FAILED) words_ = static_cast<int64_t*>(mapping);
  close(descriptor);
}

Control::~Control() {
  if (words_) munmap(words_, kMapped);
}

bool Control::IsThinning() const { return Load(kThinnedAt) && !Load(kSpentAt); }

size_t Control::SegmentAfter(size_t last_size) const {
  const size_t largest = std::min(Load(kBudget) / kFewestSegments / 64 * 64, kLargestSegment);
  return std::max(std::min(2 * last_size, largest), kSmallestSegment);
}

bool Control::Claim(size_t size) {
  if (Load(kSpentAt) || Load(kUsed) + static_cast<int64_t>(size) > Load(kBudget)) {
    SetOnce(kSpentAt, Now(CLOCK_MONOTONIC));
    return false;
  }
  if (2 * __atomic_add_fetch(&words_[kUsed], size, __ATOMIC_RELAXED) > Load(kBudget)) {
    SetOnce(kThinnedAt, Now(CLOCK_MONOTONIC));
  }
  return true;
}

void Control::MarkWriteFailure(int error) {
  SetOnce(kWriteFailedAt, Now(CLOCK_MONOTONIC));
  SetOnce(kWriteErrno, error ? error : -1);
}

int64_t Control::Load(int word) const { return __atomic_load_n(&words_[word], __ATOMIC_RELAXED); }

void Control::SetOnce(int word, int64_t value) {
  int64_t unset = 0;
  __atomic_compare_exchange_n(&words_[word], &unset, value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
}

}  // namespace looptrace
