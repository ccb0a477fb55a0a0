#include "capture_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstring>
#include <map>
#include <mutex>
#include <string>

namespace looptrace {

struct Record {
  int64_t cpu, queued, end;
  int32_t count;
  uint16_t outcome, kind;
  int64_t start, value;
  uint32_t subject;
  int32_t epoch, batch;
  uint32_t tid;
};
static_assert(sizeof(Record) == 64);

// A mapped stretch of the file. It stays mapped while it is being filled or holds an open event.
struct Segment {
  char* mapping;
  size_t mapped, cursor;
  std::atomic<int> users{1};
};

namespace {

constexpr uint32_t kFormatVersion = 1;
constexpr uint32_t kEventStream = 1, kNoteStream = 3;
constexpr size_t kFirstSegment = 4096, kLargestSegment = 1 << 20;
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

int64_t Now(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000LL + time.tv_nsec;
}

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

// All access is under `lock`.
class File {
 public:
  File(int descriptor, uint32_t serial) : serial(serial), descriptor_(descriptor) {}

  ~File() {
    Release(events_.segment);
    Release(notes_.segment);
    close(descriptor_);
  }

  Record* NewRecord(Segment** segment) {
    auto* record = reinterpret_cast<Record*>(Reserve(events_, sizeof(Record)));
    if (record) (*segment = events_.segment)->users.fetch_add(1);
    return record;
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

  const uint32_t serial;

 private:
  struct Stream {
    uint32_t id;
    size_t next_size = kFirstSegment;
    Segment* segment = nullptr;
  };

  char* Reserve(Stream& stream, size_t size) {
    const bool fits = stream.segment && stream.segment->cursor + size <= stream.segment->mapped;
    if (!fits && (has_failed_ = has_failed_ || !Grow(stream))) return nullptr;
    stream.segment->cursor += size;
    return stream.segment->mapping + stream.segment->cursor - size;
  }

  bool Grow(Stream& stream) {
    const size_t size = stream.next_size, lead = length_ % sysconf(_SC_PAGESIZE);
    const SegmentHeader header{{'L', 'T', 'S', 'G'}, stream.id, static_cast<int64_t>(size), {}};
    // Claim real blocks first: writing to a mapped hole on a full disk is a SIGBUS.
    if (posix_fallocate(descriptor_, length_, size) != 0) return false;
    if (pwrite(descriptor_, &header, sizeof header, length_) != sizeof header) return false;
    void* mapping = mmap(nullptr, lead + size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, length_ - lead);
    if (mapping == MAP_FAILED) return false;
    Segment* full = stream.segment;
    stream.segment = new Segment{static_cast<char*>(mapping), lead + size, lead + sizeof header};
    Release(full);
    stream.next_size = std::min(2 * size, kLargestSegment);
    length_ += size;
    return true;
  }

  const int descriptor_;
  size_t length_ = sizeof(FileHeader);
  bool has_failed_ = false;
  Stream events_{kEventStream}, notes_{kNoteStream};
  std::map<std::pair<const void*, std::string>, uint32_t> subjects_;
};

std::mutex lock;
std::atomic<File*> file{nullptr};
uint32_t files_opened = 0;

thread_local uint32_t thread_id = 0;
thread_local uint32_t introduced_to = 0;
thread_local Subject current_operator;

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

bool WriteHeader(int descriptor) {
  FileHeader header{"LOOPTRC", kFormatVersion, static_cast<uint32_t>(getpid()),
                    Now(CLOCK_MONOTONIC), Now(CLOCK_REALTIME), {}};
  utsname system;
  if (uname(&system) == 0) std::snprintf(header.host, sizeof header.host, "%s", system.nodename);
  return write(descriptor, &header, sizeof header) == sizeof header;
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

Event Begin(Kind kind, Subject subject, int64_t value) noexcept try {
  Event event;
  {
    std::lock_guard guard(lock);
    File* to = file.load();
    if (!to) return {};
    if (introduced_to != to->serial) IntroduceThread(*to);
    if (subject.file != to->serial) subject = {};
    if (!(event.record = to->NewRecord(&event.segment))) return {};
  }
  Record& record = *event.record;
  record.kind = static_cast<uint16_t>(kind);
  record.subject = subject.id;
  record.value = value;
  record.queued = record.epoch = record.batch = kUnknown;
  record.start = Now(CLOCK_MONOTONIC);
  __atomic_store_n(&record.tid, thread_id, __ATOMIC_RELEASE);
  event.cpu_at_start = Now(CLOCK_THREAD_CPUTIME_ID);
  return event;
} catch (...) {
  return {};
}

void End(const Event& event, Outcome outcome) noexcept {
  if (!event.record) return;
  event.record->cpu = Now(CLOCK_THREAD_CPUTIME_ID) - event.cpu_at_start;
  event.record->end = Now(CLOCK_MONOTONIC);
  __atomic_store_n(&event.record->outcome, static_cast<uint16_t>(outcome), __ATOMIC_RELEASE);
  Release(event.segment);
}

LOOPTRACE_EXPORT int looptrace_start(const char* path, uint32_t format_version) try {
  static const bool guarded = (GuardAgainstFork(), true);
  if (!guarded || format_version != kFormatVersion) return 0;
  const int descriptor = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0) return 0;
  if (!WriteHeader(descriptor)) {
    close(descriptor);
    return 0;
  }
  std::lock_guard guard(lock);
  delete file.exchange(new File(descriptor, ++files_opened));
  return 1;
} catch (...) {
  return 0;
}

LOOPTRACE_EXPORT void looptrace_stop() {
  std::lock_guard guard(lock);
  delete file.exchange(nullptr);
}

}  // namespace looptrace
