// The twin of ThreadClock in record/clock.py. It keeps the GIL while it reads /proc.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>

#include "records.h"

#ifndef __linux__
#error "Thread ids and /proc are Linux's. Elsewhere the package installs without this, and writes from Python."
#endif

namespace looptrace {

struct Moment {
  int64_t wall, off_core, queued;
};

class ThreadClock {
 public:
  ~ThreadClock() { Close(); }

  // Whether this thread is new to the writer. In the child of a fork it is, and what it remembers is its parent's.
  bool Join(uint64_t writer) {
    if (writer == writer_) return false;
    Close();
    writer_ = writer;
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
  // A descriptor for each thread could run the job out of them, so further threads open the file for each reading.
  static constexpr int kMostKept = 4;
  static inline std::atomic<int> kept_{0};

  // The program may close the descriptor, whose number is then no longer ours to read or to close.
  void ReadQueued() {
    if (schedstat_ < 0 && (schedstat_ = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC)) >= 0) {
      fstat(schedstat_, &opened_);
      ++kept_;
    }
    char text[96] = "";
    const char* rest = text;
    bool is_read = schedstat_ >= 0 && pread(schedstat_, text, sizeof text - 1, 0) > 0;
    uint64_t fields[3] = {};
    for (int i = 0; i < 3 && is_read; ++i) {
      // Not strtoll, whose code and locale are seldom in the cache of a thread that has just woken.
      while ('0' <= *rest && *rest <= '9') fields[i] = 10 * fields[i] + (*rest++ - '0');
      is_read = *rest++ == "  \n"[i];
    }
    if (is_read) last_.queued = fields[1];
    if (!is_read || kept_ > kMostKept) Close();
  }

  void Close() {
    struct stat now;
    const bool is_open = schedstat_ >= 0 && fstat(schedstat_, &now) == 0;
    if (is_open && now.st_dev == opened_.st_dev && now.st_ino == opened_.st_ino) close(schedstat_);
    kept_ -= schedstat_ >= 0;
    schedstat_ = -1;
  }

  uint64_t writer_ = 0;
  Moment last_{};
  int schedstat_ = -1;
  struct stat opened_ {};
};

}  // namespace looptrace
