// Works the library hard through its exported functions. Usage: driver SCENARIO FORMAT_VERSION
// The working folder has a run's control file, and gets the capture files, for test_driven.py to count.
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <stdexcept>
#include <string>

#include "dali.h"

extern "C" {
int looptrace_start(const char* path, const char* control_path, uint32_t format_version);
void looptrace_stop();
int looptrace_wrap_pools();
void looptrace_unwrap_pools();
int looptrace_sees_operators();
}

#define CHECK(condition) \
  ((condition) ? void() : (std::fprintf(stderr, "line %d: %s is false\n", __LINE__, #condition), std::abort()))

namespace {

using dali::Range;

constexpr int kPipelines = 4, kBatches = 1000, kRounds = 20;
uint32_t format_version;
std::atomic<bool> is_stopping{false};
// Relaxed throughout: any ordering that the driver added could hide a race in the library.
std::atomic<int> batches_run{0};

bool Start(const std::string& name, uint32_t version = format_version) {
  return looptrace_start((name + ".ltc").c_str(), "control", version);
}

void Read() { Range read("[DALI][Loader] ReadOne"); }

// An operator with three work items: two that decode, and one that throws.
void RunBatch(dali::ThreadPool& pool) {
  Range run("[DALI][CPU op] Run Decoder");
  dali::Submit(pool, [](int) { Range decode("decode #0"); });
  dali::Submit(pool, [] { Range decode("decode #1"); });
  dali::Submit(pool, [](int) { throw std::runtime_error("a damaged image"); });
  pool.Finish();
}

template <typename Pool>
void RunPipeline(int batches) {
  Pool pool(2);
  int batch = 0;
  for (; batch != batches && !is_stopping.load(std::memory_order_relaxed); ++batch) {
    RunBatch(pool);
    batches_run.fetch_add(1, std::memory_order_relaxed);
  }
  CHECK(pool.Finish() == batch);
}

// Pipelines on threads of their own, with both kinds of pool. By default they run until `is_stopping`.
class Pipelines {
 public:
  explicit Pipelines(int batches = -1) {
    for (int number = 0; number < kPipelines; ++number) {
      const auto run = number % 2 ? RunPipeline<dali::OldThreadPool> : RunPipeline<dali::ThreadPoolFacade>;
      threads_.emplace_back(run, batches);
    }
  }

  ~Pipelines() {
    for (std::thread& thread : threads_) thread.join();
  }

 private:
  std::vector<std::thread> threads_;
};

// At least one of these began after the call.
void AwaitBatches(int count = kPipelines + 1) {
  const int target = batches_run.load(std::memory_order_relaxed) + count;
  while (batches_run.load(std::memory_order_relaxed) < target) usleep(100);
}

void ManyThreads() {
  CHECK(Start("main"));
  Pipelines pipelines(kBatches);
}

void ManyReads() {
  CHECK(Start("main"));
  std::vector<std::thread> readers;
  for (int number = 0; number < kPipelines; ++number) {
    readers.emplace_back([] {
      for (int read = 0; read < 10 * kBatches; ++read) Read();
    });
  }
  for (std::thread& reader : readers) reader.join();
}

void OddRanges() {
  CHECK(Start("main"));
  dali::Pop();
  for (const char* text : {"", "[DALI]", "[DALI][CPU op]", "another library's", static_cast<const char*>(nullptr)}) {
    Range ignored(text);
  }
  for (const std::string& name : {std::string(100'000, 'x'), std::string("\"a\\\n\xff")}) {
    dali::PushRegistered(("[DALI][Mixed op] " + name).c_str());
    dali::Pop();
  }
  for (int depth = 0; depth < 100; ++depth) dali::Push("[DALI][DataReader] ConsumerWait");
  for (int depth = 0; depth < 100; ++depth) dali::Pop();
  Read();
}

void Restarting() {
  Pipelines pipelines;
  for (int round = 0; round < kRounds; ++round) {
    CHECK(Start(std::to_string(round)) && looptrace_wrap_pools());
    Range outlives_its_file("[DALI][Loader] ReadOne");
    AwaitBatches();
    if (round % 2) {  // otherwise the next start replaces a file that is in use
      looptrace_unwrap_pools();
      looptrace_stop();
      AwaitBatches();
    }
  }
  is_stopping = true;
}

// The other threads only read: the sanitizers' own allocators are not safe to fork while in use.
void Forking() {
  CHECK(Start("main"));
  std::atomic<int> reads{0};
  std::vector<std::thread> readers;
  for (int number = 0; number < 2; ++number) {
    readers.emplace_back([&] {
      for (; !is_stopping; usleep(1)) Read(), ++reads;
    });
  }
  while (reads < 1000) usleep(100);
  for (int round = 0; round < kRounds; ++round) {
    dali::Push("[DALI][CPU op] Run Forker");  // only the child pops it, which must not end it
    const pid_t child = fork();
    if (child == 0) {
      dali::Pop();
      Read();  // not recorded, as the child has no file yet
      CHECK(Start(std::to_string(round)));
      Read();
      _exit(0);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
  }
  is_stopping = true;
  for (std::thread& reader : readers) reader.join();
  std::printf("%d\n", reads.load());
}

void Exiting() {
  CHECK(Start("main"));
  Pipelines pipelines;
  AwaitBatches(kBatches);
  std::exit(0);
}

void LimitFilesTo(rlim_t bytes) {
  signal(SIGXFSZ, SIG_IGN);  // as Python does
  const rlimit limit{bytes, bytes};
  CHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0);
}

void FailingFile() {
  LimitFilesTo(100'000);
  ManyThreads();
}

void Refusing() {
  CHECK(Start("main"));
  CHECK(!Start("main") && !Start("no such folder/main") && !Start("newer", format_version + 1));
  CHECK(!looptrace_start("lost.ltc", "no such control file", format_version));
  Read();
  LimitFilesTo(10);
  CHECK(!looptrace_start("no room for a header", "control", format_version));
}

}  // namespace

int main(int, char** words) {
  const std::map<std::string, void (*)()> scenarios = {
      {"many-threads", ManyThreads}, {"many-reads", ManyReads}, {"odd-ranges", OddRanges},
      {"restarting", Restarting},    {"forking", Forking},      {"exiting", Exiting},
      {"failing-file", FailingFile}, {"refusing", Refusing},
  };
  format_version = std::atoi(words[2]);
  CHECK(dali::ConnectNvtx() && looptrace_sees_operators() && looptrace_wrap_pools());
  scenarios.at(words[1])();
  looptrace_stop();
}
