#include <sys/times.h>

#include <algorithm>

#include "state.h"

namespace looptrace {
namespace {

constexpr char kModule[] = "looptrace.libraries.pytorch.probe.fetching";
constexpr char kSampling[] = "looptrace.probes.inside.fetch_sampling";
constexpr int64_t kQuickNs = 500'000, kQuickInARow = 16, kMostStageSpans = 2000;  // as in those two modules

struct Fetching : Instance {
  PYTHON_CLASS(Fetching, kModule)
};
struct FetchTimer : Instance {
  PYTHON_CLASS(FetchTimer, kModule)
  SLOT(_asked_for) SLOT(_block) SLOT(_can_time_samples) SLOT(_fetch_sampler) SLOT(_is_batch) SLOT(_is_indexed)
  SLOT(_process_cpu) SLOT(_quick_ones) SLOT(_size)
};
struct StandIn : Instance {
  PYTHON_CLASS(StandIn, "looptrace.record.stand_in")
  SLOT(__call__)
};
struct FetchSampler : Instance {
  PYTHON_CLASS(FetchSampler, kSampling)
  SLOT(_allowance) SLOT(_current) SLOT(_detail) SLOT(_fetches) SLOT(_is_thinned) SLOT(_outer) SLOT(_wants_detail)
  SLOT(is_open) SLOT(most_spent) SLOT(recorder) SLOT(spent) SLOT(tid)
};
struct DatasetWatch : Instance {
  PYTHON_CLASS(DatasetWatch, "looptrace.probes.dataset_state.watch")
  SLOT(_fetches) SLOT(_next_inspection) SLOT(has_fetched_since_inspection)
};

Name collate_fn("collate_fn"), dataset("dataset"), getitems("__getitems__"), fetch_sampler("fetch_sampler");

// As family_cpu in record/clock.py.
int64_t FamilyCpu() {
  static const int64_t tick_ns = 1'000'000'000 / sysconf(_SC_CLK_TCK);
  tms used{};
  times(&used);
  return Now(CLOCK_PROCESS_CPUTIME_ID) + (used.tms_cutime + used.tms_cstime) * tick_ns;
}

// Not by PyObject_HasAttr, which would swallow a KeyboardInterrupt that came inside the dataset's `__getattr__`.
bool LoadsOneByOne(PyObject* fetcher) {
  static PyObject* has_attribute = nullptr;
  if (!has_attribute && !(has_attribute = Import("builtins", "hasattr"))) return false;
  const Reference found = getitems.Interned() ? dataset.Of(fetcher) : nullptr;
  if (!found) return false;
  const Reference has(PyObject_CallFunctionObjArgs(has_attribute, found.get(), getitems.Interned(), nullptr));
  return has.get() == Py_False;
}

bool TimesCollation(const FetchTimer& timer, PyObject* fetcher) {
  const StandIn collate(collate_fn.Of(fetcher).get());
  const Wrapper* wrapper = collate ? Wrapper::In(collate.__call__()) : nullptr;
  return wrapper && wrapper->timing == timer.get();
}

// By how many times the share of fetches that are looked into has been halved.
int64_t Halvings(const FetchSampler& sampler) {
  const int64_t allowance = sampler._allowance().Number();
  return allowance > 0 ? sampler.spent().Number() / allowance : INT64_MAX;
}

// Whether FetchSampler.open would write no note, and start no --detail.
bool CanOpen(const FetchSampler& sampler) {
  if (sampler._wants_detail() != Py_False) return false;
  return Halvings(sampler) == 0 || (Halvings(sampler) < 62 && sampler._is_thinned() == Py_True);
}

bool Open(const FetchSampler& sampler) {
  sampler._outer().Set(fetch_sampler.In(sampler._current()));
  if (!fetch_sampler.Put(sampler._current(), sampler.get())) return false;
  sampler.most_spent().SetNumber(sampler.spent().Number() + kMostStageSpans);
  const int64_t stride = int64_t{1} << std::min<int64_t>(Halvings(sampler), 62);
  sampler.is_open().Set(sampler._fetches().Number() % stride == 0 ? Py_True : Py_False);
  if (stride > 1) sampler._fetches().Add(1);
  return true;
}

bool BeginFetch(Call& call) {
  EventWriter& writer = *call.writer;
  PyObject *fetcher = ItemOf(call.arguments, 0), *keys = ItemOf(call.arguments, 1);
  if (Py_SIZE(call.arguments) != 2 || !PyList_CheckExact(keys) || writer.flags[kThinnedAt]) return false;
  const Producer producer(call.recorder.Local(producer_name).get());
  if (!producer) return false;
  const FetchTimer timer(producer.timer());
  if (!timer || timer._can_time_samples() != Py_True || timer._is_batch() != Py_True) return false;
  if (Reference(PyObject_CallNoArgs(producer.fetcher())).get() != fetcher) return false;
  const FetchSampler sampler(timer._fetch_sampler());
  const ThreadClock* clock = sampler && sampler.recorder() == call.recorder.get() ? writer.Clock() : nullptr;
  if (!clock || clock->tid != sampler.tid().Number() || !CanOpen(sampler)) return false;
  const bool is_indexed = timer._is_indexed() == Py_True;
  if (!(is_indexed ? LoadsOneByOne(fetcher) : TimesCollation(timer, fetcher))) return false;

  const int64_t size = PyList_Size(keys);
  const Reference made = writer.SampleBlock(size, is_indexed ? keys : Py_None);
  Block* block = Block::In(made.get());
  if (!block) return false;
  block->items = Py_NewRef(keys);
  timer._size().SetNumber(size);
  timer._asked_for().SetNumber(size);
  const bool is_worth_it = timer._quick_ones().Number() < kQuickInARow &&
                           (producer.in_worker() == Py_True || static_cast<pid_t>(clock->tid) == getpid());
  timer._process_cpu().SetNumber(is_worth_it ? FamilyCpu() : 0);
  const Reference event = writer.Begin(kFetch, producer.subject().Number(), producer.epoch().Number(),
                                       producer.batch().Number(), block->position);
  if (!event || !Open(sampler) || !call.recorder.BeginLoading(event.get())) return false;
  timer._block().Set(made.get());
  const Reference arguments(PyTuple_Pack(2, fetcher, made.get()));
  return arguments && call.Keep(arguments.get(), timer.get(), producer.get(), event.get(), sampler.get());
}

bool EndFetch(Call& call, PyObject*) {
  const FetchTimer timer(call.Kept(1));
  const Producer producer(call.Kept(2));
  Event* event = Event::In(call.Kept(3));
  const FetchSampler sampler(call.Kept(4));
  if (!timer || !producer || !event || !sampler || sampler._detail() != Py_None) return false;
  const Reference made(Py_NewRef(timer._block()));
  Block* block = Block::In(made.get());
  const int64_t size = timer._size().Number();
  if (!block || size != timer._asked_for().Number()) return false;
  const DatasetWatch watch(producer.watch());
  if (watch ? watch._fetches().Number() + 1 == watch._next_inspection().Number() : producer.watch() != Py_None)
    return false;

  if (!fetch_sampler.Put(sampler._current(), sampler._outer())) return false;
  sampler.is_open().Set(Py_False);
  const bool was_quick = event->End(Outcome::kDone, size).wall - event->started.wall < kQuickNs;
  timer._quick_ones().SetNumber(was_quick ? std::min(timer._quick_ones().Number() + 1, kQuickInARow) : 0);
  if (const int64_t before = timer._process_cpu().Number(); before > 0)
    block->words[Block::kProcessCpu] = FamilyCpu() - before;
  timer._block().Set(Py_None);
  if (watch) {
    watch._fetches().Add(1);
    watch.has_fetched_since_inspection().Set(Py_True);
  }
  return call.recorder.EndLoading(event);
}

bool BeginCollating(Call& call) {
  const FetchTimer timer(call.timing);
  Block* block = Block::In(timer._block());
  PyObject* data = ItemOf(call.arguments, 0);
  if (!block || !data) return false;
  const bool is_batch = timer._is_batch() == Py_True;
  if (!is_batch) block->Stamp();
  block->StartCollating();
  if (is_batch && PyList_CheckExact(data)) timer._size().SetNumber(PyList_Size(data));
  return true;
}

const Shortcut fetching(Fetching::kind, BeginFetch, EndFetch), collating(FetchTimer::kind, BeginCollating, nullptr);

}  // namespace
}  // namespace looptrace
