#include "event_writer.h"

#include <algorithm>

namespace looptrace {
namespace {

uint64_t writers_made = 0;
Field cursor_field;  // Segment's

// Not inlined, or the compiler would look the thread's storage up again for each use.
[[gnu::noinline]] ThreadClock& ThisThreadsClock() {
  thread_local ThreadClock clock;
  return clock;
}

void Close(Record& record, const Moment& since, const Moment& until, Outcome outcome) {
  record.cpu = until.wall - since.wall - (until.off_core - since.off_core);
  record.queued = until.queued - since.queued;
  record.end = until.wall;
  record.SetOutcome(outcome);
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

bool Locate(PyObject* locate, PyObject* borrowed, Located& known) {
  Reference segment(Py_NewRef(borrowed));
  const Reference found(PyObject_CallFunctionObjArgs(locate, borrowed, nullptr));
  long long address, limit, position;
  if (!found || !PyArg_ParseTuple(found.get(), "LLL", &address, &limit, &position)) return false;
  if (!(cursor_field.offset = OffsetOfSlot(reinterpret_cast<PyObject*>(Py_TYPE(borrowed)), "cursor"))) return false;
  const Located fresh{{segment.release(), reinterpret_cast<char*>(address), position}, limit, 0, 0};
  Py_XDECREF(std::exchange(known, fresh).start.segment);
  return true;
}

// What follows are the methods that Python calls.

PyObject* End(Event* event, Arguments arguments, Py_ssize_t count) {
  int64_t items = 0;
  if (!HasCount(count, 0, 2) || !ToIntegers(arguments + 1, count - 1, items)) return nullptr;
  Outcome outcome = Outcome::kDone;
  if (count && arguments[0] != Py_None) {
    outcome = PyErr_GivenExceptionMatches(arguments[0], PyExc_StopIteration) ? Outcome::kExhausted : Outcome::kRaised;
  }
  return ToTuple(event->End(outcome, items));
}

template <auto kField>
PyObject* Set(Event* event, PyObject* number) {
  int64_t value;
  if (!ToIntegers(&number, 1, value)) return nullptr;
  event->record->*kField = value;
  return Py_NewRef(Py_None);
}

PyObject* Started(PyObject* event, void*) { return ToTuple(reinterpret_cast<Event*>(event)->started); }

PyObject* PartOf(KeptMoment* kept, Py_ssize_t place) {
  const int64_t parts[] = {kept->moment.wall, kept->moment.off_core, kept->moment.queued};
  if (place < 0 || place > 2) return PyErr_Format(PyExc_IndexError, "a moment has three parts");
  return PyLong_FromLong(parts[place]);
}

PyObject* Begin(EventWriter* writer, Arguments arguments, Py_ssize_t count) {
  int64_t kind = 0, subject = 0, epoch = kUnknown, batch = kUnknown, value = 0;
  if (!HasCount(count, 2, 5) || !ToIntegers(arguments, count, kind, subject, epoch, batch, value)) return nullptr;
  return writer->Begin(kind, subject, epoch, batch, value).release();
}

PyObject* Add(EventWriter* writer, Arguments arguments, Py_ssize_t count) {
  int64_t kind = 0, subject = 0, epoch = 0, batch = 0, value = 0;
  Moment since{}, until{};
  if (!HasCount(count, 6, 7) || !ToIntegers(arguments, 4, kind, subject, epoch, batch)) return nullptr;
  if (!ToMoment(arguments[4], since) || !ToMoment(arguments[5], until)) return nullptr;
  if (!ToIntegers(arguments + 6, count - 6, value)) return nullptr;
  return writer->Add(kind, subject, epoch, batch, since, until, value) ? Py_NewRef(Py_None) : nullptr;
}

PyObject* NewBlock(EventWriter* writer, Arguments arguments, Py_ssize_t count) {
  int64_t size = 0;
  if (!HasCount(count, 1, 3) || !ToIntegers(arguments, 1, size)) return nullptr;
  return writer->SampleBlock(size, count > 1 ? arguments[1] : Py_None, count > 2 ? arguments[2] : Py_None).release();
}

PyObject* Read(EventWriter* writer, PyObject*) {
  ThreadClock* clock = writer->Clock();
  return clock ? ToTuple(clock->Read()) : nullptr;
}

PyObject* Tid(EventWriter* writer, PyObject*) {
  const ThreadClock* clock = writer->Clock();
  return clock ? PyLong_FromLong(clock->tid) : nullptr;
}

PyObject* NewWriter(PyObject* type, PyObject* arguments, PyObject*) {
  PyObject *segments, *make_room, *locate, *introduce, *encode, *control;
  long long flags;
  if (!PyArg_ParseTuple(arguments, "OOOOOOL", &segments, &make_room, &locate, &introduce, &encode, &control, &flags)) {
    return nullptr;
  }
  EventWriter* writer = New<EventWriter>(type);
  if (!writer) return nullptr;
  writer->segments = Py_NewRef(segments);
  writer->make_room = Py_NewRef(make_room);
  writer->locate = Py_NewRef(locate);
  writer->introduce = Py_NewRef(introduce);
  writer->encode = Py_NewRef(encode);
  writer->control = Py_NewRef(control);
  writer->flags = reinterpret_cast<int64_t*>(flags);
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

}  // namespace

PyObject* ToTuple(const Moment& moment) {
  const Reference wall(PyLong_FromLongLong(moment.wall)), off_core(PyLong_FromLongLong(moment.off_core)),
      queued(PyLong_FromLongLong(moment.queued));
  return wall && off_core && queued ? PyTuple_Pack(3, wall.get(), off_core.get(), queued.get()) : nullptr;
}

PyObject* KeptMoment::Of(const Moment& moment) {
  KeptMoment* kept = New<KeptMoment>(type);
  if (kept) kept->moment = moment;
  return reinterpret_cast<PyObject*>(kept);
}

bool ToMoment(PyObject* tuple, Moment& moment) {
  if (const KeptMoment* kept = KeptMoment::In(tuple)) return moment = kept->moment, true;
  if (!PyTuple_Check(tuple)) return PyErr_SetString(PyExc_TypeError, "a moment is a tuple"), false;
  PyObject* parts[3];
  for (int i = 0; i < 3; ++i) {
    if (!(parts[i] = PyTuple_GetItem(tuple, i))) return false;
  }
  return ToIntegers(parts, 3, moment.wall, moment.off_core, moment.queued);
}

Moment Event::End(Outcome outcome, int64_t count) {
  ThreadClock& clock = ThisThreadsClock();
  // Another thread's counters would mean nothing here.
  const bool has_counters = record->kind != kTransform && tid == clock.tid;
  const Moment now = has_counters ? clock.Read() : Moment{Now(CLOCK_MONOTONIC), started.off_core, started.queued};
  record->count = count;
  Close(*record, started, now, outcome);
  return now;
}

ThreadClock* EventWriter::Clock() {
  ThreadClock& clock = ThisThreadsClock();
  return !clock.Join(serial) || Reference(PyObject_CallFunction(introduce, "I", clock.tid)) ? &clock : nullptr;
}

Reference EventWriter::Begin(int64_t kind, int64_t subject, int64_t epoch, int64_t batch, int64_t value) {
  Space space;
  ThreadClock* clock = Clock();
  if (!clock || !Reserve(kEventStream, sizeof(Record), space)) return nullptr;
  Event* event = New<Event>(Event::type);
  if (!event) return Py_DecRef(space.segment), nullptr;
  event->segment = space.segment;
  event->record = Fill(space, kind, subject, epoch, batch, value);
  event->started = kind == kTransform ? Moment{Now(CLOCK_MONOTONIC), 0, 0} : clock->Read();
  event->record->start = event->started.wall;
  event->record->Publish(event->tid = clock->tid);
  return Reference(&event->ob_base);
}

bool EventWriter::Add(int64_t kind, int64_t subject, int64_t epoch, int64_t batch, const Moment& since,
                      const Moment& until, int64_t value) {
  Space space;
  const ThreadClock* clock = Clock();
  if (!clock || !Reserve(kEventStream, sizeof(Record), space)) return false;
  Record* record = Fill(space, kind, subject, epoch, batch, value);
  record->start = since.wall;
  Close(*record, since, until, Outcome::kDone);
  record->Publish(clock->tid);
  Py_DECREF(space.segment);
  return true;
}

// As Writer.reserve. Other threads may run inside any call to Python, so after one it starts again.
bool EventWriter::Reserve(int stream, int64_t size, Space& space) {
  while (PyObject* segment = PyList_GetItem(segments, stream)) {
    Located& known = located[stream];
    if (segment != known.start.segment) {
      if (!Locate(locate, segment, known)) return false;
    } else if (known.next + size > known.claimed) {
      if (!Claim(stream, size)) return false;
    } else {
      space = {Py_NewRef(segment), known.start.address + known.next, known.start.position + known.next};
      known.next += size;
      return true;
    }
  }
  return false;
}

// Moves the cursor that Python shares, or else asks for a new segment. A stream must be filled in order, so room is
// claimed ahead only for events, which nothing else writes.
bool EventWriter::Claim(int stream, int64_t size) {
  const int64_t ahead = stream == kEventStream ? 16 * sizeof(Record) : 0;
  Located& known = located[stream];
  Value shared(known.start.segment, cursor_field);
  const int64_t cursor = shared.Number();
  if (cursor < 0) return PyErr_SetString(PyExc_TypeError, "a segment's cursor is an offset"), false;
  if (cursor != known.claimed) known.next = known.claimed = cursor;  // Python has reserved what lay between.
  if (known.next + size > known.limit) return !!Reference(PyObject_CallFunction(make_room, "iL", stream, 1LL * size));
  shared.SetNumber(std::min(known.next + size + ahead, known.limit));
  known.claimed = shared.Number();
  return known.claimed != cursor;  // unless memory has run out
}

void EventWriter::Release() {
  for (PyObject* held : {segments, make_room, locate, introduce, encode, control}) Py_XDECREF(held);
  for (Located& known : located) Py_XDECREF(known.start.segment);
}

bool MakeWriterTypes() {
  Event::type =
      MakeType<Event>("looptrace.Event", Py_TPFLAGS_DISALLOW_INSTANTIATION, Slot(Py_tp_methods, event_methods),
                      Slot(Py_tp_members, event_members), Slot(Py_tp_getset, event_properties));
  if (!Event::type) return false;
  KeptMoment::type =
      MakeType<KeptMoment>("looptrace.Moment", Py_TPFLAGS_DISALLOW_INSTANTIATION, Slot(Py_sq_item, PartOf));
  if (!KeptMoment::type) return false;
  EventWriter::type = MakeType<EventWriter>("looptrace.EventWriter", 0, Slot(Py_tp_new, NewWriter),
                                            Slot(Py_tp_methods, writer_methods));
  return EventWriter::type != nullptr;
}

}  // namespace looptrace
