// The shortcut for LoadingElements in probes/chains.py.
#include "shortcut.h"

namespace looptrace {
namespace {

constexpr char kModule[] = "looptrace.probes.chains";

struct LoadingElements : Instance {
  PYTHON_CLASS(LoadingElements, kModule)
  SLOT(_place_of)
};
struct InStage : Instance {
  PYTHON_CLASS(InStage, kModule)
  SLOT(chain) SLOT(subject)
};
struct InItsOwnStage : Instance {
  PYTHON_CLASS(InItsOwnStage, kModule)
};

struct Place {
  int64_t subject, epoch, index;
};

Name epoch("epoch");

bool Ask(PyObject* place_of, const Call& call, Place& place) {
  const Py_ssize_t count = Py_SIZE(call.arguments);
  const Reference arguments(PyTuple_New(1 + count));
  if (!arguments) return false;
  PyTuple_SetItem(arguments.get(), 0, Py_NewRef(call.recorder.get()));
  for (Py_ssize_t i = 0; i < count; ++i) PyTuple_SetItem(arguments.get(), 1 + i, Py_NewRef(ItemOf(call.arguments, i)));
  const Reference answer(PyObject_Call(place_of, arguments.get(), nullptr));
  PyObject* parts[] = {ItemOf(answer.get(), 0), ItemOf(answer.get(), 1), ItemOf(answer.get(), 2)};
  for (PyObject* part : parts) {
    if (!IsExactly(part, &PyLong_Type)) return false;
  }
  return place = {NumberIn(parts[0]), NumberIn(parts[1]), NumberIn(parts[2])}, true;
}

bool Find(const Call& call, Place& place) {
  const Reference place_of(Py_NewRef(LoadingElements(call.timing)._place_of()));
  const bool is_attached = static_cast<bool>(InItsOwnStage(place_of.get()));
  const InStage stage(is_attached ? call.recorder.AttachedTo(ItemOf(call.arguments, 0)) : place_of.get());
  if (!stage) return !is_attached && Ask(place_of.get(), call, place);
  const Reference number = epoch.Of(Reference(Py_NewRef(stage.chain())).get());
  place = {stage.subject().Number(), NumberIn(number.get()), kUnknown};
  return number != nullptr;
}

bool Begin(Call& call) {
  Place place;
  if (!Find(call, place)) return false;
  const Reference event = call.writer->Begin(kFetch, place.subject, place.epoch, place.index);
  return event && call.recorder.BeginLoading(event.get()) &&
         call.Keep(call.arguments, call.recorder.get(), event.get());
}

bool End(Call& call, PyObject*) {
  Event* event = Event::In(call.Kept(2));
  if (!event) return false;
  event->End(Outcome::kDone, 1);
  return call.recorder.EndLoading(event);
}

const Shortcut shortcut(LoadingElements::kind, Begin, End);

}  // namespace
}  // namespace looptrace
