// The twin of ThreadClock in capture/clock.py. It keeps the GIL while it reads /proc.
#pragma once

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

#include "records.h"

#ifndef __linux__
#error "Thread ids and /proc are Linux's. Elsewhere the package installs without this, and uses the pen in Python."
#endif

namespace looptrace {

struct Moment {
  int64_t wall, off_core, queued;
};

class ThreadClock {
 public:
  ~ThreadClock() { Close(); }

  // Whether this thread is new to the pen. In the child of a fork it is, and what it remembers is its parent's.
  bool Join(uint64_t pen) {
    if (pen == pen_) return false;
    Close();
    pen_ = pen;
    last_ = {};
    tid = syscall(SYS_gettid);
    return true;
  }

  Moment Read() {
    const int64_t wall = Now(CLOCK_MONOTONIC);
    if (wall - last_.wall > kResolutionNs) {
      const int64_t off_core = wall - Now(CLOCK_THREAD_CPUTIME_ID);
      if (off_core - last_.off_core > kResolutionNs) ReadQueued();
      last_.off_core = off_core;
    }
    last_.wall = wall;
    return last_;
  }

  uint32_t tid = 0;

 private:
  static constexpr int64_t kResolutionNs = 30'000;

  void ReadQueued() {
    if (schedstat_ < 0) schedstat_ = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    if (!ReadSchedstat(last_.queued)) schedstat_ = -1;
  }

  // It fails if the program has closed the descriptor, whose number is then no longer ours.
  bool ReadSchedstat(int64_t& queued) const {
    char text[96] = "", *rest = text;
    if (schedstat_ < 0 || pread(schedstat_, text, sizeof text - 1, 0) <= 0) return false;
    int64_t fields[3];
    for (int64_t& field : fields) field = std::strtoll(rest, &rest, 10);
    if (rest == text || *rest != '\n') return false;
    queued = fields[1];
    return true;
  }

  void Close() {
    if (int64_t unused; ReadSchedstat(unused)) close(schedstat_);
    schedstat_ = -1;
  }

  uint64_t pen_ = 0;
  Moment last_{};
  int schedstat_ = -1;
};

}  // namespace looptrace
