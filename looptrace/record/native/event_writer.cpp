#include "event_writer.h"

#include <structmember.h>

#include <utility>

#include "thread_clock.h"

namespace looptrace {
namespace {

constexpr uint16_t kTransformKind = 28;

PyObject *event_type, *cursor_name;
uint64_t writers_made = 0;
thread_local ThreadClock thread_clock;

PyObject* ToTuple(const Moment& moment) {
  const Reference wall(PyLong_FromLongLong(moment.wall)), off_core(PyLong_FromLongLong(moment.off_core)),
      queued(PyLong_FromLongLong(moment.queued));
  return wall && off_core && queued ? PyTuple_Pack(3, wall.get(), off_core.get(), queued.get()) : nullptr;
}

bool FromTuple(PyObject* tuple, Moment& moment) {
  if (!PyTuple_Check(tuple)) return PyErr_SetString(PyExc_TypeError, "a moment is a tuple"), false;
  PyObject* parts[3];
  for (int i = 0; i < 3; ++i) {
    if (!(parts[i] = PyTuple_GetItem(tuple, i))) return false;
  }
  return ToIntegers(parts, 3, moment.wall, moment.off_core, moment.queued);
}

void Close(Record& record, const Moment& since, const Moment& until, Outcome outcome) {
  record.cpu = until.wall - since.wall - (until.off_core - since.off_core);
  record.queued = until.queued - since.queued;
  record.end = until.wall;
  record.SetOutcome(outcome);
}

struct Event {
  PyObject_HEAD
  PyObject* segment;
  Record* record;
  Moment started;
  uint32_t tid;

  void Release() { Py_XDECREF(segment); }
};

PyObject* End(Event* event, Arguments arguments, Py_ssize_t count) {
  int64_t items = 0;
  if (!HasCount(count, 0, 2) || !ToIntegers(arguments + 1, count - 1, items)) return nullptr;
  Outcome outcome = Outcome::kDone;
  if (count && arguments[0] != Py_None) {
    outcome = PyErr_GivenExceptionMatches(arguments[0], PyExc_StopIteration) ? Outcome::kExhausted : Outcome::kRaised;
  }
  // Another thread's counters would mean nothing here.
  const bool has_counters = event->record->kind != kTransformKind && event->tid == thread_clock.tid;
  const Moment& started = event->started;
  const Moment now =
      has_counters ? thread_clock.Read() : Moment{Now(CLOCK_MONOTONIC), started.off_core, started.queued};
  event->record->count = items;
  Close(*event->record, started, now, outcome);
  return ToTuple(now);
}

template <auto kField>
PyObject* Set(Event* event, PyObject* number) {
  int64_t value;
  if (!ToIntegers(&number, 1, value)) return nullptr;
  event->record->*kField = value;
  return Py_NewRef(Py_None);
}

PyObject* Started(PyObject* event, void*) { return ToTuple(reinterpret_cast<Event*>(event)->started); }

bool Join(EventWriter* writer) {
  return !thread_clock.Join(writer->serial) ||
         Reference(PyObject_CallFunction(writer->introduce, "I", thread_clock.tid));
}

bool Locate(PyObject* locate, PyObject* borrowed, Located& known) {
  Reference segment(Py_NewRef(borrowed));
  const Reference found(PyObject_CallFunctionObjArgs(locate, borrowed, nullptr));
  long long address, limit, position;
  if (!found || !PyArg_ParseTuple(found.get(), "LLL", &address, &limit, &position)) return false;
  const Located fresh{{segment.release(), reinterpret_cast<char*>(address), position}, limit};
  Py_XDECREF(std::exchange(known, fresh).start.segment);
  return true;
}

Record* Fill(const Space& space, int64_t kind, int64_t subject, int64_t epoch, int64_t batch, int64_t value) {
  auto* record = reinterpret_cast<Record*>(space.address);
  record->kind = kind;
  record->subject = subject;
  record->epoch = epoch;
  record->batch = batch;
  record->value = value;
  return record;
}

PyObject* Begin(EventWriter* writer, Arguments arguments, Py_ssize_t count) {
  int64_t kind = 0, subject = 0, epoch = kUnknown, batch = kUnknown, value = 0;
  Space space;
  if (!HasCount(count, 2, 5) || !ToIntegers(arguments, count, kind, subject, epoch, batch, value)) return nullptr;
  if (!Join(writer) || !writer->Reserve(kEventStream, sizeof(Record), space)) return nullptr;
  Event* event = New<Event>(event_type);
  if (!event) return Py_DecRef(space.segment), nullptr;
  event->segment = space.segment;
  event->record = Fill(space, kind, subject, epoch, batch, value);
  event->started = kind == kTransformKind ? Moment{Now(CLOCK_MONOTONIC), 0, 0} : thread_clock.Read();
  event->record->start = event->started.wall;
  event->record->Publish(event->tid = thread_clock.tid);
  return &event->ob_base;
}

PyObject* Add(EventWriter* writer, Arguments arguments, Py_ssize_t count) {
  int64_t kind = 0, subject = 0, epoch = 0, batch = 0, value = 0;
  Moment since{}, until{};
  Space space;
  if (!HasCount(count, 6, 7) || !ToIntegers(arguments, 4, kind, subject, epoch, batch)) return nullptr;
  if (!FromTuple(arguments[4], since) || !FromTuple(arguments[5], until)) return nullptr;
  if (!ToIntegers(arguments + 6, count - 6, value)) return nullptr;
  if (!Join(writer) || !writer->Reserve(kEventStream, sizeof(Record), space)) return nullptr;
  Record* record = Fill(space, kind, subject, epoch, batch, value);
  record->start = since.wall;
  Close(*record, since, until, Outcome::kDone);
  record->Publish(thread_clock.tid);
  Py_DECREF(space.segment);
  return Py_NewRef(Py_None);
}

PyObject* Read(EventWriter* writer, PyObject*) { return Join(writer) ? ToTuple(thread_clock.Read()) : nullptr; }
PyObject* Tid(EventWriter* writer, PyObject*) { return Join(writer) ? PyLong_FromLong(thread_clock.tid) : nullptr; }

PyObject* NewWriter(PyObject* type, PyObject* arguments, PyObject*) {
  PyObject *segments, *make_room, *locate, *introduce, *encode;
  if (!PyArg_ParseTuple(arguments, "OOOOO", &segments, &make_room, &locate, &introduce, &encode)) return nullptr;
  EventWriter* writer = New<EventWriter>(type);
  if (!writer) return nullptr;
  writer->segments = Py_NewRef(segments);
  writer->make_room = Py_NewRef(make_room);
  writer->locate = Py_NewRef(locate);
  writer->introduce = Py_NewRef(introduce);
  writer->encode = Py_NewRef(encode);
  writer->serial = ++writers_made;
  return &writer->ob_base;
}

PyMethodDef event_methods[] = {
    Method("end", End),
    Method("set_batch", Set<&Record::batch>, METH_O),
    Method("set_value", Set<&Record::value>, METH_O),
    {},
};
PyMemberDef event_members[] = {{"tid", T_UINT, offsetof(Event, tid), READONLY, nullptr}, {}};
PyGetSetDef event_properties[] = {{"started", Started, nullptr, nullptr, nullptr}, {}};
PyMethodDef writer_methods[] = {
    Method("begin", Begin),
    Method("add", Add),
    Method("sample_block", NewBlock),
    Method("now", Read, METH_NOARGS),
    Method("tid", Tid, METH_NOARGS),
    {},
};
PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_event_writer", {}, -1, {}, {}, {}, {}, {}};

}  // namespace

// As Writer.reserve. Other threads may run inside any call to Python, so after one it starts again.
bool EventWriter::Reserve(int stream, int64_t size, Space& space) {
  while (PyObject* segment = PyList_GetItem(segments, stream)) {
    Located& known = located[stream];
    if (segment != known.start.segment) {
      if (!Locate(locate, segment, known)) return false;
      continue;
    }
    const Reference old_cursor(PyObject_GetAttr(segment, cursor_name));
    const int64_t cursor = old_cursor ? PyLong_AsLongLong(old_cursor.get()) : -1;
    if (cursor < 0) return false;
    if (cursor + size > known.limit) {
      if (!Reference(PyObject_CallFunction(make_room, "iL", stream, 1LL * size))) return false;
      continue;
    }
    const Reference new_cursor(PyLong_FromLongLong(cursor + size));
    if (!new_cursor || PyObject_SetAttr(segment, cursor_name, new_cursor.get()) < 0) return false;
    space = {Py_NewRef(segment), known.start.address + cursor, known.start.position + cursor};
    return true;
  }
  return false;
}

void EventWriter::Release() {
  for (PyObject* held : {segments, make_room, locate, introduce, encode}) Py_XDECREF(held);
  for (Located& known : located) Py_XDECREF(known.start.segment);
}

}  // namespace looptrace

PyMODINIT_FUNC PyInit__event_writer() {
  using namespace looptrace;
  event_type = MakeType<Event>("looptrace.Event", Py_TPFLAGS_DISALLOW_INSTANTIATION, Slot(Py_tp_methods, event_methods),
                               Slot(Py_tp_members, event_members), Slot(Py_tp_getset, event_properties));
  if (!event_type || !(cursor_name = PyUnicode_InternFromString("cursor")) || !MakeBlockTypes()) return nullptr;
  const Reference writer(MakeType<EventWriter>("looptrace.EventWriter", 0, Slot(Py_tp_new, NewWriter),
                                               Slot(Py_tp_methods, writer_methods)));
  PyObject* module = writer ? PyModule_Create(&definition) : nullptr;
  if (module && PyModule_AddObjectRef(module, "EventWriter", writer.get()) < 0) Py_CLEAR(module);
  return module;
}
