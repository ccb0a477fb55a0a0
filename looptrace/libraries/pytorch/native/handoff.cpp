#include "state.h"

namespace looptrace {
namespace {

constexpr char kModule[] = "looptrace.libraries.pytorch.probe.handoff";
constexpr Py_ssize_t kPipeCapacity = 65536;  // as in that module

struct TakingTasks : Instance {
  PYTHON_CLASS(TakingTasks, kModule)
  SLOT(_is_ready) SLOT(_producer)
};
struct Serializing : Instance {
  PYTHON_CLASS(Serializing, kModule)
  SLOT(_feeder) SLOT(_views) SLOT(batch) SLOT(epoch) SLOT(storage_bytes) SLOT(storages) SLOT(subject)
};
struct Sending : Instance {
  PYTHON_CLASS(Sending, kModule)
};
struct Receiving : Instance {
  PYTHON_CLASS(Receiving, kModule)
  SLOT(_iteration) SLOT(_recorder)
};
struct Unpickling : Instance {
  PYTHON_CLASS(Unpickling, kModule)
};

Name receipt_name("receipt"), received_name("received");  // in recorder.local

// Negative for anything but bytes, or the view of them that multiprocessing passes around.
Py_ssize_t LengthOf(PyObject* pickled) {
  const bool is_plain = IsExactly(pickled, &PyBytes_Type) || IsExactly(pickled, &PyMemoryView_Type);
  return is_plain ? PyObject_Size(pickled) : -1;
}

// The batch that a task or a result is for. Negative for any other message.
int64_t BatchOf(PyObject* message) { return NumberIn(ItemOf(message, 0)); }

bool BeginTaking(Call& call) {
  return TakingTasks(call.timing)._is_ready() == Py_True && call.Keep(call.arguments);
}

bool EndTaking(Call& call, PyObject* task) {
  const Producer producer(TakingTasks(call.timing)._producer());
  if (!producer || BatchOf(task) < 0) return false;
  producer.batch().Set(ItemOf(task, 0));
  return true;
}

bool BeginSerializing(Call& call) {
  const Serializing state(call.timing);
  const int64_t batch = BatchOf(ItemOf(call.arguments, 1));
  const bool is_feeder = state._feeder().Number() == static_cast<int64_t>(PyThread_get_thread_ident());
  if (!is_feeder || batch < 0 || state._views() != Py_None) return false;
  state.batch().SetNumber(batch);
  state.storages().SetNumber(0);
  state.storage_bytes().SetNumber(0);
  const Reference event = call.writer->Begin(kSerialize, state.subject().Number(), state.epoch().Number(), batch);
  return event && call.Keep(call.arguments, call.recorder.get(), event.get());
}

bool EndSerializing(Call& call, PyObject* pickled) {
  const Serializing state(call.timing);
  Event* event = Event::In(call.Kept(2));
  const Py_ssize_t length = LengthOf(pickled);
  if (!event || length < 0 || state._views() != Py_None) return false;
  event->record->value = state.storage_bytes().Number() + length;
  event->End(Outcome::kDone, state.storages().Number());
  return true;
}

bool BeginSending(Call& call) {
  const Py_ssize_t length = LengthOf(ItemOf(call.arguments, 0));
  return 0 <= length && length <= kPipeCapacity;
}

bool BeginReceiving(Call& call) {
  const Receiving receiving(call.timing);
  const Iteration iteration(receiving._iteration());
  if (!iteration || receiving._recorder() != call.recorder.get()) return false;
  const Producer producer(iteration.producer());
  if (!producer) return false;
  const int64_t epoch = iteration.receiving_epoch().Number();
  const Reference event = call.writer->Begin(kReceive, producer.subject().Number(), epoch, kUnknown);
  return event && call.Keep(call.arguments, event.get());
}

bool EndReceiving(Call& call, PyObject* pickled) {
  Event* event = Event::In(call.Kept(1));
  const Py_ssize_t length = LengthOf(pickled);
  if (!event || length < 0) return false;
  event->record->value = length;
  const Reference iteration(Py_NewRef(Receiving(call.timing)._iteration()));
  const Reference receipt(PyTuple_Pack(2, &event->ob_base, iteration.get()));
  return receipt && call.recorder.SetLocal(receipt_name, receipt.get());
}

bool BeginUnpickling(Call& call) {
  const Reference receipt = call.recorder.Local(receipt_name);
  if (receipt.get() == Py_None) return true;
  PyObject *event = ItemOf(receipt.get(), 0), *iteration = ItemOf(receipt.get(), 1);
  if (!iteration || !call.recorder.SetLocal(receipt_name, Py_None)) return false;
  return call.Keep(call.arguments, event, iteration);
}

bool EndUnpickling(Call& call, PyObject* message) {
  Event* event = Event::In(call.Kept(1));
  const Iteration iteration(call.Kept(2));
  if (!event || !iteration || BatchOf(message) < 0) return false;
  const Producer producer(iteration.producer());
  if (!producer) return false;
  event->record->batch = BatchOf(message);
  event->End(Outcome::kDone, 0);
  const Reference subject(Py_NewRef(producer.subject())), epoch(Py_NewRef(iteration.receiving_epoch()));
  const Reference received(PyTuple_Pack(3, subject.get(), epoch.get(), ItemOf(message, 0)));
  return received && call.recorder.SetLocal(received_name, received.get());
}

const Shortcut taking(TakingTasks::kind, BeginTaking, EndTaking),
    serializing(Serializing::kind, BeginSerializing, EndSerializing), sending(Sending::kind, BeginSending, nullptr),
    receiving(Receiving::kind, BeginReceiving, EndReceiving),
    unpickling(Unpickling::kind, BeginUnpickling, EndUnpickling);

}  // namespace
}  // namespace looptrace
