#include "capture_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "control.h"

namespace looptrace {

// A mapped stretch of the file. It stays mapped while it is being filled or holds an open event.
struct Segment {
  char* mapping;
  size_t mapped, cursor;
  std::atomic<int> users{1};
};

namespace {

constexpr int64_t kShortGapNs = 20'000, kWorkPerGap = 50;
constexpr size_t kMostInstances = 10'000;

struct FileHeader {
  char magic[8];
  uint32_t version, pid;
  int64_t monotonic, unix_time;
  char host[96];
};

struct SegmentHeader {
  char magic[4];
  uint32_t stream;
  int64_t size;
  char padding[48];
};

void Release(Segment* segment) {
  if (segment && segment->users.fetch_sub(1) == 1) {
    munmap(segment->mapping, segment->mapped);
    delete segment;
  }
}

std::string Quoted(std::string_view text) {
  std::string quoted = "\"";
  for (char c : text.substr(0, 200)) {
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += static_cast<unsigned char>(c) < ' ' ? ' ' : c;
  }
  return quoted + '"';
}

// A thread's latest event of one kind, which it may only touch while that segment is the one being filled.
struct Latest {
  Record* record = nullptr;
  uint32_t file = 0;
  size_t segment_end = 0, operator_runs = 0;
};

// All access is under `lock`.
class File {
 public:
  File(const char* path, const char* control_path) : control(control_path), path_(path) {}

  ~File() {
    Release(events_.segment);
    Release(notes_.segment);
  }

  bool Create() {
    FileHeader header{"LOOPTRC", kFormatVersion, static_cast<uint32_t>(getpid()),
                      Now(CLOCK_MONOTONIC), Now(CLOCK_REALTIME), {}};
    utsname system;
    if (uname(&system) == 0) std::snprintf(header.host, sizeof header.host, "%s", system.nodename);
    const int descriptor = open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    has_stopped_ = descriptor < 0 || write(descriptor, &header, sizeof header) != sizeof header;
    if (has_stopped_) control.MarkWriteFailure(errno);
    if (descriptor >= 0) close(descriptor);
    return !has_stopped_;
  }

  Event NewEvent(Latest& latest) {
    auto* record = reinterpret_cast<Record*>(Reserve(events_, sizeof(Record)));
    latest = {record, serial, events_.end, operator_runs};
    return record ? Held(record) : Event{};
  }

  // Near the budget, work that follows straight on from its like extends that event, so the totals stay exact.
  Event Reopened(const Latest& latest, uint32_t subject) {
    if (!latest.record || latest.file != serial || latest.segment_end != events_.end) return {};
    if (!control.IsThinning() || latest.operator_runs != operator_runs) return {};  // never across batches
    const Record& record = *latest.record;
    const bool is_straight_after =
        Now(CLOCK_MONOTONIC) - record.end < std::max(kShortGapNs, (record.end - record.start) / kWorkPerGap);
    const bool is_done = record.outcome == static_cast<uint16_t>(Outcome::kDone);
    return is_done && is_straight_after && record.subject == subject ? Held(latest.record) : Event{};
  }

  void Note(const std::string& json) {
    if (char* space = Reserve(notes_, 8 + (json.size() + 7) / 8 * 8)) {
      std::memcpy(space + 8, json.data(), json.size());
      __atomic_store_n(reinterpret_cast<int64_t*>(space), json.size(), __ATOMIC_RELEASE);
    }
  }

  uint32_t Intern(std::string_view name, std::string_view stage, const void* instance) {
    if (subjects_.size() > kMostInstances) instance = nullptr;  // a DALI whose addresses mean nothing
    auto [entry, is_new] = subjects_.try_emplace({instance, std::string(stage).append(name)}, subjects_.size() + 1);
    if (is_new) {
      Note(R"({"topic":"subject","id":)" + std::to_string(entry->second) + R"(,"operator":)" +
           Quoted(name) + R"(,"stage":)" + Quoted(stage) + "}");
    }
    return entry->second;
  }

  Control control;
  uint32_t serial = 0;
  size_t operator_runs = 0;

 private:
  struct Stream {
    uint32_t id;
    size_t size = 0, end = 0;  // of its segment, in the file
    Segment* segment = nullptr;
  };

  Event Held(Record* record) {
    events_.segment->users.fetch_add(1);
    return {record, events_.segment};
  }

  char* Reserve(Stream& stream, size_t size) {
    const bool fits = stream.segment && stream.segment->cursor + size <= stream.segment->mapped;
    if (!fits && (has_stopped_ = has_stopped_ || !Grow(stream))) return nullptr;
    stream.segment->cursor += size;
    return stream.segment->mapping + stream.segment->cursor - size;
  }

  bool Grow(Stream& stream) {
    const size_t size = control.SegmentAfter(stream.size), lead = length_ % sysconf(_SC_PAGESIZE);
    if (!control.Claim(size)) return false;
    char* mapping = Map({{'L', 'T', 'S', 'G'}, stream.id, static_cast<int64_t>(size), {}}, lead);
    if (!mapping) return false;
    Segment* full = stream.segment;
    stream = {stream.id, size, length_ += size, new Segment{mapping, lead + size, lead + sizeof(SegmentHeader)}};
    Release(full);
    return true;
  }

  // The file is opened each time: a descriptor that we kept, the program might close and then use for its own.
  char* Map(const SegmentHeader& header, size_t lead) {
    void* mapping = MAP_FAILED;
    const int descriptor = open(path_.c_str(), O_RDWR | O_CLOEXEC);
    // Claim real blocks first: writing to a mapped hole on a full disk is a SIGBUS.
    if (descriptor >= 0 && (errno = posix_fallocate(descriptor, length_, header.size)) == 0 &&
        pwrite(descriptor, &header, sizeof header, length_) == sizeof header) {
      mapping = mmap(nullptr, lead + header.size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, length_ - lead);
    }
    if (mapping == MAP_FAILED) control.MarkWriteFailure(errno);
    if (descriptor >= 0) close(descriptor);
    return mapping == MAP_FAILED ? nullptr : static_cast<char*>(mapping);
  }

  const std::string path_;
  size_t length_ = sizeof(FileHeader);
  bool has_stopped_ = false;
  Stream events_{kEventStream}, notes_{kNoteStream};
  std::map<std::pair<const void*, std::string>, uint32_t> subjects_;
};

std::mutex lock;
std::atomic<File*> file{nullptr};
uint32_t files_opened = 0;

thread_local uint32_t thread_id = 0;
thread_local uint32_t introduced_to = 0;
thread_local Subject current_operator;
thread_local Latest latest_of_kind[static_cast<int>(Kind::kReaderWait) + 1];

bool IsPerSample(Kind kind) { return kind == Kind::kOperatorTask || kind == Kind::kDecode || kind == Kind::kRead; }

void IntroduceThread(File& to) {
  char name[16] = "";
  pthread_getname_np(pthread_self(), name, sizeof name);
  thread_id = syscall(SYS_gettid);
  to.Note(R"({"topic":"thread","tid":)" + std::to_string(thread_id) + R"(,"os_name":)" + Quoted(name) + "}");
  introduced_to = to.serial;
}

// A child must not write into its parent's file, nor inherit a held lock.
void GuardAgainstFork() {
  pthread_atfork([] { lock.lock(); }, [] { lock.unlock(); },
                 [] {
                   delete file.exchange(nullptr);
                   ForgetOpenRanges();
                   lock.unlock();
                 });
}

}  // namespace

bool IsRecording() noexcept { return file.load(std::memory_order_relaxed) != nullptr; }

Subject& CurrentOperator() noexcept { return current_operator; }

Subject Intern(std::string_view name, std::string_view stage, const void* instance) noexcept try {
  std::lock_guard guard(lock);
  File* to = file.load();
  return to ? Subject{to->Intern(name, stage, instance), to->serial} : Subject{};
} catch (...) {
  return {};
}

Event Begin(Kind kind, Subject subject, int64_t value, int32_t place) noexcept try {
  Event event;
  {
    std::lock_guard guard(lock);
    File* to = file.load();
    if (!to) return {};
    if (introduced_to != to->serial) IntroduceThread(*to);
    if (subject.file != to->serial) subject = {};
    to->operator_runs += kind == Kind::kOperator;
    Latest& latest = latest_of_kind[static_cast<int>(kind)];
    if (IsPerSample(kind)) event = to->Reopened(latest, subject.id);
    if (!event.record && !(event = to->NewEvent(latest)).record) return {};
  }
  Record& record = *event.record;
  if (record.tid) {
    record.count = std::max(record.count, 1) + 1;
    if (record.value != value) record.value = kUnknown;
    record.batch = kUnknown;
    record.SetOutcome(Outcome::kOpen);
  } else {
    record.kind = static_cast<uint16_t>(kind);
    record.subject = subject.id;
    record.value = value;
    record.queued = record.epoch = kUnknown;
    record.batch = place;
    record.start = Now(CLOCK_MONOTONIC);
    record.Publish(thread_id);
  }
  event.cpu_at_start = Now(CLOCK_THREAD_CPUTIME_ID) - record.cpu;
  return event;
} catch (...) {
  return {};
}

void End(const Event& event, Outcome outcome) noexcept {
  if (!event.record) return;
  event.record->cpu = Now(CLOCK_THREAD_CPUTIME_ID) - event.cpu_at_start;
  event.record->end = Now(CLOCK_MONOTONIC);
  event.record->SetOutcome(outcome);
  Release(event.segment);
}

LOOPTRACE_EXPORT int looptrace_start(const char* path, const char* control_path, uint32_t format_version) try {
  static const bool guarded = (GuardAgainstFork(), true);
  if (!guarded || format_version != kFormatVersion) return 0;
  auto made = std::make_unique<File>(path, control_path);
  if (!made->control.IsOpen() || !made->Create()) return 0;
  std::lock_guard guard(lock);
  made->serial = ++files_opened;
  delete file.exchange(made.release());
  return 1;
} catch (...) {
  return 0;
}

LOOPTRACE_EXPORT void looptrace_stop() {
  std::lock_guard guard(lock);
  delete file.exchange(nullptr);
}

}  // namespace looptrace
