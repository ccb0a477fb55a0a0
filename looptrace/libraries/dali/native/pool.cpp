// Times each work item on DALI's `num_threads` pool, by wrapping the pools' virtual AddWork.
//
// A mangled name spells out its parameter types, so finding these names proves the signatures.
// Slots are found by the address that they hold, never by position.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <functional>
#include <utility>

#include "capture_file.h"

#ifndef __GLIBCXX__
#error "DALI passes libstdc++'s std::function, so this library must be built against libstdc++"
#endif

namespace looptrace {
namespace {

class RunningTask {
 public:
  RunningTask(Subject owner, int64_t thread_index)
      : outer_(std::exchange(CurrentOperator(), owner)),
        event_(Begin(Kind::kOperatorTask, owner, thread_index, owner.items_added)) {}

  ~RunningTask() {
    End(event_, outcome);
    CurrentOperator() = outer_;
  }

  Outcome outcome = Outcome::kRaised;

 private:
  Subject outer_;
  Event event_;
};

int64_t ThreadIndex() { return kUnknown; }
int64_t ThreadIndex(int index) { return index; }

thread_local bool is_adding = false;  // one overload may call the other

// One overload of AddWork in one pool class. The pool number only gives each its own `original`.
template <int kPool, typename... Args>
struct AddWork {
  using Work = std::function<void(Args...)>;
  static inline std::atomic<void*> original{nullptr};

  static void Wrapper(void* pool, Work work, int64_t priority) {
    struct Nesting {
      const bool was_adding = std::exchange(is_adding, true);
      ~Nesting() { is_adding = was_adding; }
    } nesting;
    if (!nesting.was_adding && IsRecording()) {
      work = [owner = CurrentOperator(), inner = std::move(work)](Args... args) {
        RunningTask task(owner, ThreadIndex(args...));
        inner(args...);
        task.outcome = Outcome::kDone;
      };
      ++CurrentOperator().items_added;
    }
    reinterpret_cast<void (*)(void*, Work, int64_t)>(original.load())(pool, std::move(work), priority);
  }
};

struct Patch {
  const char* vtable;
  const char* function;
  void* wrapper;
  std::atomic<void*>* original;
  void** slot = nullptr;
};

template <typename Overload>
Patch PatchOf(const char* vtable, const char* function) {
  return {vtable, function, reinterpret_cast<void*>(Overload::Wrapper), &Overload::original};
}

constexpr char kOldPool[] = "_ZTVN4dali13OldThreadPoolE", kNewPool[] = "_ZTVN4dali16ThreadPoolFacadeE";
Patch patches[] = {
    PatchOf<AddWork<0, int>>(kOldPool, "_ZN4dali13OldThreadPool7AddWorkESt8functionIFviEEl"),
    PatchOf<AddWork<0>>(kOldPool, "_ZN4dali13OldThreadPool7AddWorkESt8functionIFvvEEl"),
    PatchOf<AddWork<1, int>>(kNewPool, "_ZN4dali16ThreadPoolFacade7AddWorkESt8functionIFviEEl"),
    PatchOf<AddWork<1>>(kNewPool, "_ZN4dali16ThreadPoolFacade7AddWorkESt8functionIFvvEEl"),
};

bool Locate(void* dali, Patch& patch) {
  auto** vtable = static_cast<void**>(dlsym(dali, patch.vtable));
  void* function = dlsym(dali, patch.function);
  Dl_info info;
  void* symbol = nullptr;
  if (!vtable || !function || !dladdr1(vtable, &info, &symbol, RTLD_DL_SYMENT) || !symbol) return false;
  for (size_t i = 0; i < static_cast<ElfW(Sym)*>(symbol)->st_size / sizeof(void*); ++i) {
    if (vtable[i] == function || vtable[i] == patch.wrapper) {
      patch.original->store(function);
      patch.slot = &vtable[i];
      return true;
    }
  }
  return false;
}

// The page's present protection, or -1. A vtable is usually read-only, but may share a page with data.
int ProtectionOf(uintptr_t address) {
  FILE* maps = std::fopen("/proc/self/maps", "re");
  if (!maps) return -1;
  int protection = -1;
  unsigned long start, end;
  char flags[5];
  while (protection < 0 && std::fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, flags) == 3) {
    if (start <= address && address < end) {
      protection = PROT_READ | (flags[1] == 'w' ? PROT_WRITE : 0) | (flags[2] == 'x' ? PROT_EXEC : 0);
    }
  }
  std::fclose(maps);
  return protection;
}

bool Store(void** slot, void* function) {
  const uintptr_t size = sysconf(_SC_PAGESIZE), address = reinterpret_cast<uintptr_t>(slot);
  void* page = reinterpret_cast<void*>(address / size * size);
  const int protection = ProtectionOf(address);
  if (protection < 0 || mprotect(page, size, protection | PROT_WRITE) != 0) return false;
  __atomic_store_n(slot, function, __ATOMIC_RELEASE);
  mprotect(page, size, protection);
  return true;
}

}  // namespace

LOOPTRACE_EXPORT void looptrace_unwrap_pools() {
  for (Patch& patch : patches) {
    if (patch.slot && *patch.slot == patch.wrapper) Store(patch.slot, patch.original->load());
  }
}

// All four or none: a DALI that differs in any of them has not been tested.
LOOPTRACE_EXPORT int looptrace_wrap_pools() {
  void* dali = dlopen("libdali.so", RTLD_LAZY | RTLD_NOLOAD);
  bool is_wrapped = dali != nullptr;
  for (Patch& patch : patches) is_wrapped = is_wrapped && Locate(dali, patch);
  for (Patch& patch : patches) is_wrapped = is_wrapped && Store(patch.slot, patch.wrapper);
  if (!is_wrapped) looptrace_unwrap_pools();
  if (dali) dlclose(dali);
  return is_wrapped;
}

}  // namespace looptrace
