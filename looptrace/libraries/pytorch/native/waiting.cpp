#include <algorithm>

#include "state.h"

namespace looptrace {
namespace {

constexpr char kModule[] = "looptrace.libraries.pytorch.probe.waiting";
constexpr int64_t kMostInFlight = 4096;  // as in probes/totals.py

struct Waiting : Instance {
  PYTHON_CLASS(Waiting, kModule)
};
struct Sampling : Instance {
  PYTHON_CLASS(Sampling, kModule)
};
struct Dispatching : Instance {
  PYTHON_CLASS(Dispatching, kModule)
};
struct Loader : Instance {
  PYTHON_CLASS(Loader, "looptrace.probes.loop")
  SLOT(batch_limit) SLOT(delivered) SLOT(meter) SLOT(receipts) SLOT(subject)
};
struct Meter : Instance {
  PYTHON_CLASS(Meter, "looptrace.probes.metrics")
  SLOT(batches) SLOT(samples) SLOT(waited)
};
struct Retention : Instance {
  PYTHON_CLASS(Retention, "looptrace.libraries.pytorch.probe.retention")
  SLOT(due)
};

Name device("device"), num_workers("_num_workers"), in_order("_in_order"), num_yielded("_num_yielded"),
    send_idx("_send_idx"), rcvd_idx("_rcvd_idx"), task_info("_task_info");

// One of the iterator's counters. Negative if it is anything but a count, or could not be read.
int64_t Count(Name& name, PyObject* iterator) { return NumberIn(name.Of(iterator).get()); }

// An older torch has no such setting, and always delivers in order.
bool IsInOrder(PyObject* iterator) {
  if (const Reference setting = in_order.Of(iterator)) return setting.get() == Py_True;
  return PyErr_ExceptionMatches(PyExc_AttributeError) && (PyErr_Clear(), true);
}

// Negative if they deliver out of order, which is left to the Python.
int64_t Workers(const Iteration& iteration, PyObject* iterator) {
  if (iteration.workers_in_order().Number() < 0) {
    const int64_t workers = Count(num_workers, iterator);
    if (workers == 0 || (workers > 0 && IsInOrder(iterator))) iteration.workers_in_order().SetNumber(workers);
  }
  return iteration.workers_in_order().Number();
}

// The Python looks for a GPU, and shows the batch to the loader's watchers, at these numbers of deliveries.
bool IsZeroOrAPowerOfTwo(int64_t number) { return (number & (number - 1)) == 0; }

PyObject* IteratorOf(const Call& call) {
  return Py_SIZE(call.arguments) == 1 ? ItemOf(call.arguments, 0) : nullptr;
}

Iteration IterationOf(const Call& call) {
  PyObject* iterator = IteratorOf(call);
  return Iteration(iterator ? call.recorder.AttachedTo(iterator) : nullptr);
}

// Whether Loop.enter would do no more than begin the wait and record the step before it.
bool IsAnOrdinaryWait(const Call& call, const Iteration& iteration, const Loader& loader) {
  const int64_t delivered = loader.delivered().Number();
  if (IsZeroOrAPowerOfTwo(delivered) || call.writer->flags[kStop] == kHold) return false;
  if (loader.batch_limit() != Py_None && loader.batch_limit().Number() <= delivered) return false;
  const ThreadClock* clock = call.writer->Clock();
  if (!clock || clock->tid != iteration._main_tid().Number()) return false;
  return call.recorder.Local(device).get() == Py_None;
}

Reference Enter(EventWriter& writer, const Iteration& loop, const Loader& loader, int64_t batch) {
  const int64_t subject = loader.subject().Number();
  Reference begun = writer.Begin(kWait, subject, loop.epoch().Number(), batch);
  const Event* event = Event::In(begun.get());
  if (event && loop._returned() != Py_None && loop._tid().Number() == event->tid) {
    const int64_t epoch = loop._step_epoch().Number(), last = loop._step_batch().Number();
    Moment since;
    if (!ToMoment(loop._returned(), since) || !writer.Add(kStep, subject, epoch, last, since, event->started)) {
      return nullptr;
    }
  }
  loop._is_on_the_device().Set(Py_False);
  return begun;
}

bool BeginWait(Call& call) {
  const Iteration iteration = IterationOf(call);
  if (!iteration) return false;
  const Loader loader(iteration.loader());
  const Producer producer(iteration.producer());
  if (!loader || !producer || !IsAnOrdinaryWait(call, iteration, loader)) return false;
  PyObject* iterator = IteratorOf(call);
  const int64_t workers = Workers(iteration, iterator);
  if (workers < 0) return false;
  int64_t batch = Count(workers ? rcvd_idx : num_yielded, iterator);
  if (batch < 0) return false;
  Reference outer(Py_NewRef(Py_None));
  if (!workers) {
    outer = call.recorder.Local(producer_name);
    if (!outer || !call.recorder.SetLocal(producer_name, producer.get())) return false;
    producer.batch().SetNumber(batch = std::max(batch, producer.batch().Number() + 1));
  }
  const Reference number(Py_NewRef(workers ? Py_None : producer.batch()));
  const Reference event = Enter(*call.writer, iteration, loader, batch);
  return event && call.Keep(call.arguments, iteration.get(), event.get(), number.get(), outer.get());
}

// Whether Loop.deliver would do no more than end the wait and count its batch.
bool IsAnOrdinaryDelivery(const EventWriter& writer, const Iteration& loop, const Loader& loader, const Event& event) {
  return !writer.flags[kSpentAt] && !writer.flags[kHasShortBatch] && loop._is_on_the_device() == Py_False &&
         event.tid == loop._main_tid().Number() && loader.receipts() == Py_None &&
         !IsZeroOrAPowerOfTwo(loader.delivered().Number() + 1);
}

int64_t ExpectedSize(const Iteration& iteration, int64_t batch) {
  return std::max<int64_t>(1, NumberIn(PyList_GetItem(iteration.sampled_sizes(), batch % kMostInFlight)));
}

void Deliver(const Iteration& loop, const Loader& loader, const Meter& meter, Event& event, int64_t batch) {
  const Moment returned = event.End(Outcome::kDone, kUnknown);
  loop._tid().SetNumber(event.tid);
  loop._step_epoch().Set(loop.epoch());
  loop._step_batch().SetNumber(batch);
  loop._step_samples().SetNumber(kUnknown);
  loader.delivered().Add(1);
  meter.batches().Add(1);
  meter.samples().Add(ExpectedSize(loop, batch));
  meter.waited().Add(returned.wall - event.started.wall);
  loop._returned().Take(KeptMoment::Of(returned));
}

bool EndWait(Call& call, PyObject*) {
  const Iteration iteration(call.Kept(1));
  Event* event = Event::In(call.Kept(2));
  PyObject *number = call.Kept(3), *outer = call.Kept(4), *iterator = IteratorOf(call);
  if (!iteration || !event || !outer || !iterator || iteration.count_rows() != Py_None) return false;
  const bool has_workers = number == Py_None;
  if (has_workers && Workers(iteration, iterator) < 0) return false;
  const int64_t batch = has_workers ? Count(rcvd_idx, iterator) - 1 : NumberIn(number);
  const Loader loader(iteration.loader());
  const Retention retention(iteration.retention());
  if (batch < 0 || !loader || !retention || batch >= retention.due().Number()) return false;
  const Meter meter(loader.meter());
  if (!meter || !IsAnOrdinaryDelivery(*call.writer, iteration, loader, *event)) return false;
  if (has_workers) {
    event->record->batch = batch;
  } else if (!call.recorder.SetLocal(producer_name, outer)) {
    return false;
  }
  Deliver(iteration, loader, meter, *event, batch);
  return true;
}

bool BeginSampling(Call& call) {
  const Iteration iteration = IterationOf(call);
  if (!iteration) return false;
  const Producer producer(iteration.producer());
  PyObject* iterator = IteratorOf(call);
  const int64_t workers = producer ? Workers(iteration, iterator) : kUnknown;
  if (workers < 0) return false;
  const Reference batch = workers ? send_idx.Of(iterator) : Reference(Py_NewRef(producer.batch()));
  if (NumberIn(batch.get()) < 0) return false;
  const Reference event =
      call.writer->Begin(kSampler, producer.subject().Number(), iteration.epoch().Number(), NumberIn(batch.get()));
  return event && call.Keep(call.arguments, iteration.get(), event.get(), batch.get());
}

bool EndSampling(Call& call, PyObject* keys) {
  const Iteration iteration(call.Kept(1));
  Event* event = Event::In(call.Kept(2));
  const int64_t batch = NumberIn(call.Kept(3));
  if (!iteration || !event || batch < 0) return false;
  const bool is_one_key = iteration.samples_batches() == Py_False;
  if (!is_one_key && !(iteration.samples_batches() == Py_True && PyList_CheckExact(keys))) return false;
  const int64_t size = is_one_key ? 1 : PyList_Size(keys);
  event->End(Outcome::kDone, size);
  PyObject* number = PyLong_FromLong(size);
  return number && PyList_SetItem(iteration.sampled_sizes(), batch % kMostInFlight, number) == 0;
}

bool BeginDispatch(Call& call) {
  const Iteration iteration = IterationOf(call);
  const Reference batch = iteration ? send_idx.Of(IteratorOf(call)) : nullptr;
  ThreadClock* clock = batch ? call.writer->Clock() : nullptr;
  if (!clock) return false;
  iteration.receiving_epoch().Set(iteration.epoch());
  const Reference since(KeptMoment::Of(clock->Read()));
  return since && call.Keep(call.arguments, iteration.get(), batch.get(), since.get());
}

bool EndDispatch(Call& call, PyObject*) {
  const Iteration iteration(call.Kept(1));
  PyObject *number = call.Kept(2), *began = call.Kept(3), *iterator = IteratorOf(call);
  const int64_t batch = NumberIn(number);
  if (!iteration || !began || !iterator || batch < 0) return false;
  const int64_t next = Count(send_idx, iterator);
  if (next <= batch) return next >= 0;
  const Reference tasks = task_info.Of(iterator);
  if (!IsExactly(tasks.get(), &PyDict_Type)) return false;
  const int64_t worker = NumberIn(ItemOf(PyDict_GetItem(tasks.get(), number), 0));
  const Loader loader(iteration.loader());
  ThreadClock* clock = worker >= 0 && loader ? call.writer->Clock() : nullptr;
  Moment since;
  if (!clock || !ToMoment(began, since)) return false;
  const int64_t subject = loader.subject().Number(), epoch = iteration.epoch().Number();
  return call.writer->Add(kDispatch, subject, epoch, batch, since, clock->Read(), worker);
}

const Shortcut waiting(Waiting::kind, BeginWait, EndWait), sampling(Sampling::kind, BeginSampling, EndSampling),
    dispatching(Dispatching::kind, BeginDispatch, EndDispatch);

}  // namespace
}  // namespace looptrace
