// Listens to the NVTX ranges that DALI and its image decoder emit, and keeps those that are work.
//
// NVTX loads the library named in NVTX_INJECTION64_PATH and lets it fill in a table of callbacks.
// The few parts of that interface needed here are declared below, so that building needs no headers.
#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "capture_file.h"

namespace looptrace {
namespace {

struct NvtxAttributes {
  uint16_t version, size;
  uint32_t category;
  int32_t color_type;
  uint32_t color;
  int32_t payload_type, reserved;
  uint64_t payload;
  int32_t message_type;
  const char* message;
};

struct NvtxCallbacks {
  size_t size;
  int (*get_table)(int module, void**** table, unsigned* last_id);
};

constexpr uint32_t kCallbacksExport = 1;
constexpr int kDomainModule = 5;
constexpr unsigned kPushId = 4, kPopId = 5, kRegisterStringId = 10, kCreateDomainId = 12;
constexpr int32_t kAsciiMessage = 1, kRegisteredMessage = 3;

struct Range {
  Event event;
  Subject outer_operator;
};

constexpr int kDeepest = 32;
thread_local Range open_ranges[kDeepest];
thread_local int depth = 0;
std::atomic<bool> sees_operators{false};

bool Consume(std::string_view& text, std::string_view prefix) {
  if (text.substr(0, prefix.size()) != prefix) return false;
  text.remove_prefix(prefix.size());
  return true;
}

// "[DALI][CPU op] Run Resize" from the dynamic executor, "[DALI][CPU op] __Resize_1" from the other.
// The dynamic one keeps this text with each operator, so its address tells two of one type apart.
Event BeginOperator(std::string_view name, std::string_view stage) {
  const bool is_setup = Consume(name, "Setup ");
  const bool names_only_a_type = is_setup || Consume(name, "Run ");
  CurrentOperator() = Intern(name, stage, names_only_a_type ? name.data() : nullptr);
  return Begin(is_setup ? Kind::kOperatorSetup : Kind::kOperator, CurrentOperator(), kUnknown);
}

Event BeginIfWork(std::string_view name) {
  if (Consume(name, "decode #") || Consume(name, "Decode #")) {
    return Begin(Kind::kDecode, CurrentOperator(), std::atoll(name.data()));
  }
  if (!Consume(name, "[DALI]")) return {};
  if (Consume(name, "[CPU op] ")) return BeginOperator(name, "cpu");
  if (Consume(name, "[Mixed op] ")) return BeginOperator(name, "mixed");
  if (Consume(name, "[GPU op] ")) return BeginOperator(name, "gpu");
  if (Consume(name, "[Loader] ReadOne")) return Begin(Kind::kRead, {}, kUnknown);
  if (Consume(name, "[DataReader] ConsumerWait")) return Begin(Kind::kReaderWait, CurrentOperator(), kUnknown);
  return {};
}

int Push(const void*, const NvtxAttributes* attributes) {
  if (depth < kDeepest) {
    Range& range = open_ranges[depth] = {{}, CurrentOperator()};
    const bool has_text = attributes && attributes->size >= sizeof(NvtxAttributes) && attributes->message &&
                          (attributes->message_type == kAsciiMessage || attributes->message_type == kRegisteredMessage);
    if (has_text && IsRecording()) range.event = BeginIfWork(attributes->message);
  }
  return depth++;
}

int Pop(const void*) {
  if (depth == 0) return -1;
  if (--depth < kDeepest) {
    End(open_ranges[depth].event);
    CurrentOperator() = open_ranges[depth].outer_operator;
  }
  return depth;
}

// A handle is the text itself. NVTX has no call to release one.
const char* RegisterString(const void*, const char* text) { return strdup(text ? text : ""); }
const char* CreateDomain(const char*) { return "domain"; }

std::string_view LibraryOf(void* function) {
  Dl_info info;
  if (!dladdr(function, &info) || !info.dli_fname) return {};
  const std::string_view path = info.dli_fname;
  return path.substr(path.rfind('/') + 1);
}

}  // namespace

void ForgetOpenRanges() noexcept { depth = 0; }

LOOPTRACE_EXPORT int InitializeInjectionNvtx2(const void* (*get_export)(uint32_t)) {
  // Each library that uses NVTX asks separately. Declining leaves torch's and NCCL's ranges as no-ops.
  std::string_view caller = LibraryOf(reinterpret_cast<void*>(get_export));
  const bool is_dali = Consume(caller, "libdali");
  if (!is_dali && !Consume(caller, "libnvimgcodec")) return 0;

  const auto* callbacks = static_cast<const NvtxCallbacks*>(get_export(kCallbacksExport));
  void*** table = nullptr;
  unsigned last_id = 0;
  if (!callbacks || !callbacks->get_table(kDomainModule, &table, &last_id) || last_id < kCreateDomainId) return 0;
  *table[kPushId] = reinterpret_cast<void*>(Push);
  *table[kPopId] = reinterpret_cast<void*>(Pop);
  *table[kRegisterStringId] = reinterpret_cast<void*>(RegisterString);
  *table[kCreateDomainId] = reinterpret_cast<void*>(CreateDomain);
  if (is_dali) sees_operators = true;
  return 1;
}

LOOPTRACE_EXPORT int looptrace_sees_operators() { return sees_operators; }

}  // namespace looptrace
