// Writes events from any thread into a capture file.
//
// Nothing here throws, calls Python or has a destructor that runs at exit: DALI's threads may
// still be recording while the process winds down.
#pragma once

#include <cstdint>
#include <string_view>

#include "../../../record/native/records.h"

#define LOOPTRACE_EXPORT extern "C" __attribute__((visibility("default")))

namespace looptrace {

enum class Kind : uint16_t {
  kOperator = 20,
  kOperatorSetup = 21,
  kOperatorTask = 22,
  kDecode = 23,
  kRead = 24,
  kReaderWait = 25,
};

struct Segment;

// An operator's name in one capture file. It is void once that file is closed.
struct Subject {
  uint32_t id = 0;
  uint32_t file = 0;
  int32_t items_added = 0;  // on the operator's own thread, since its run began
};

// An event that is in the file, marked as open. Empty when nothing is being recorded.
struct Event {
  Record* record = nullptr;
  Segment* segment = nullptr;
  int64_t cpu_at_start = 0;
};

bool IsRecording() noexcept;
// `instance` tells operators of one name apart. It is compared, never read.
Subject Intern(std::string_view name, std::string_view stage, const void* instance) noexcept;
// `place` is a work item's number among those that its operator has handed out in this run.
Event Begin(Kind kind, Subject subject, int64_t value, int32_t place = kUnknown) noexcept;
void End(const Event& event, Outcome outcome = Outcome::kDone) noexcept;

// The operator that this thread is working for, if any.
Subject& CurrentOperator() noexcept;

// Forgets the ranges that this thread had open, in the child of a fork.
void ForgetOpenRanges() noexcept;

}  // namespace looptrace
