// The words that all of a run's processes share: looptrace/capture/control.py and budget.py, from C++.
#pragma once

#include <time.h>

#include <cstddef>
#include <cstdint>

namespace looptrace {

inline int64_t Now(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000LL + time.tv_nsec;
}

class Control {
 public:
  explicit Control(const char* path);
  Control(const Control&) = delete;
  ~Control();

  bool IsOpen() const { return words_ != nullptr; }
  bool IsThinning() const;
  size_t SegmentAfter(size_t last_size) const;
  // Takes disk space from the budget. Once one claim is refused, all are.
  bool Claim(size_t size);
  void MarkWriteFailure(int error);

 private:
  int64_t Load(int word) const;
  void SetOnce(int word, int64_t value);

  int64_t* words_ = nullptr;
};

}  // namespace looptrace
