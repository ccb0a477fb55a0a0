#include "dali.h"

#include <dlfcn.h>

#include <cstdlib>
#include <stdexcept>

namespace dali {
namespace {

struct Attributes {
  uint16_t version = 3, size = sizeof(Attributes);
  uint32_t category = 0, color_type = 0, color = 0, payload_type = 0, reserved = 0;
  uint64_t payload = 0;
  int32_t message_type = 0;
  const void* message = nullptr;
};

constexpr unsigned kPush = 4, kPop = 5, kRegisterString = 10, kCreateDomain = 12, kFunctions = 16;
constexpr int kAscii = 1, kRegistered = 3;
void* functions[kFunctions];
void** slots[kFunctions];
const void* domain;

template <typename Result, typename... Args>
Result Call(unsigned id, Args... args) {
  return reinterpret_cast<Result (*)(Args...)>(functions[id])(args...);
}

int GetTable(int, void**** table, unsigned* last_id) {
  for (unsigned id = 0; id < kFunctions; ++id) slots[id] = &functions[id];
  *table = slots;
  *last_id = kFunctions - 1;
  return 1;
}

const void* GetExport(uint32_t) {
  static const struct {
    size_t size = 16;
    decltype(&GetTable) get_table = GetTable;
  } callbacks;
  return &callbacks;
}

void PushMessage(int type, const void* message) {
  Attributes attributes;
  attributes.message_type = type;
  attributes.message = message;
  Call<int>(kPush, domain, &attributes);
}

}  // namespace

bool ConnectNvtx() {
  void* library = dlopen(std::getenv("NVTX_INJECTION64_PATH"), RTLD_LAZY);
  auto initialize = reinterpret_cast<int (*)(decltype(&GetExport))>(dlsym(library, "InitializeInjectionNvtx2"));
  return initialize(GetExport) && (domain = Call<const void*>(kCreateDomain, "DALI"));
}

void Push(const char* text) { PushMessage(kAscii, text); }
void Pop() { Call<int>(kPop, domain); }

void PushRegistered(const char* text) {
  static auto& handles = *new std::vector<const void*>;  // kept for good, as NVTX's callers keep them
  PushMessage(kRegistered, handles.emplace_back(Call<const void*>(kRegisterString, domain, text)));
}

ThreadPool::ThreadPool(int size) {
  for (int index = 0; index < size; ++index) threads_.emplace_back(&ThreadPool::Serve, this, index);
}

ThreadPool::~ThreadPool() {
  {
    std::lock_guard guard(lock_);
    is_closing_ = true;
  }
  changed_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

int ThreadPool::Finish() {
  std::unique_lock guard(lock_);
  changed_.wait(guard, [&] { return unfinished_ == 0; });
  return thrown_;
}

void ThreadPool::Enqueue(std::function<void(int)> work) {
  std::lock_guard guard(lock_);
  queue_.push_back(std::move(work));
  ++unfinished_;
  changed_.notify_all();
}

void ThreadPool::Serve(int index) {
  std::unique_lock guard(lock_);
  while (changed_.wait(guard, [&] { return is_closing_ || !queue_.empty(); }), !queue_.empty()) {
    const auto work = std::move(queue_.front());
    queue_.pop_front();
    guard.unlock();
    bool threw = false;
    try {
      work(index);
    } catch (const std::runtime_error&) {
      threw = true;
    }
    guard.lock();
    thrown_ += threw;
    if (--unfinished_ == 0) changed_.notify_all();
  }
}

void OldThreadPool::AddWork(std::function<void(int)> work, int64_t) { Enqueue(std::move(work)); }
void ThreadPoolFacade::AddWork(std::function<void(int)> work, int64_t) { Enqueue(std::move(work)); }

// One overload calls the other, through the vtable.
void OldThreadPool::AddWork(std::function<void()> work, int64_t) {
  Submit(*this, [work](int) { work(); });
}

void ThreadPoolFacade::AddWork(std::function<void()> work, int64_t) {
  Enqueue([work](int) { work(); });
}

[[gnu::no_sanitize_thread]] void Submit(ThreadPool& pool, std::function<void(int)> work) {
  pool.AddWork(std::move(work), 0);
}

[[gnu::no_sanitize_thread]] void Submit(ThreadPool& pool, std::function<void()> work) {
  pool.AddWork(std::move(work), 0);
}

}  // namespace dali
