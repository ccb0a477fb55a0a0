// The twins of the classes in record/event_writer.py and sample_block.py, which document them.
// Every function here runs with the GIL held. One that returns null or false has set an exception.
#pragma once

#include "fields.h"
#include "thread_clock.h"

namespace looptrace {

// Those of format.Kind, Shared and Stop that are needed here.
enum Kind {
  kWait = 1,
  kStep = 2,
  kSampler = 4,
  kDispatch = 5,
  kFetch = 6,
  kSerialize = 7,
  kReceive = 9,
  kTransform = 28
};
enum Shared { kClosed = 1, kThinnedAt = 7, kSpentAt = 8, kStop = 12, kHasShortBatch = 13 };
constexpr int64_t kHold = 1;

// Fresh bytes in a segment, with a new reference to the Python object that keeps them mapped.
struct Space {
  PyObject* segment;
  char* address;
  int64_t position;  // in the file
};

// Where the segment that the writer is filling lies. The bytes from `next` to `claimed` are ours to hand out.
struct Located {
  Space start;
  int64_t limit, next, claimed;
};

struct Event : OfItsOwnType<Event> {
  PyObject_HEAD
  PyObject* segment;
  Record* record;
  Moment started;
  uint32_t tid;

  Moment End(Outcome outcome, int64_t count);
  void Release() { Py_XDECREF(segment); }
};

// A moment that a shortcut keeps for the next call. Python reads it as it would the tuple, which costs more to make.
struct KeptMoment : OfItsOwnType<KeptMoment> {
  PyObject_HEAD
  Moment moment;

  static PyObject* Of(const Moment& moment);
  void Release() {}
};

struct Block : OfItsOwnType<Block> {
  enum Word { kSize, kLayout, kProcessCpu, kCollateStart, kStamps };

  PyObject_HEAD
  PyObject *segment, *items;
  int64_t* words;
  long long size, position, stamped;

  void Stamp() {
    if (size && stamped <= size) words[kStamps + stamped++] = Now(CLOCK_MONOTONIC);
  }
  void StartCollating() { words[kCollateStart] = Now(CLOCK_MONOTONIC); }

  void Release() {
    Py_XDECREF(segment);
    Py_XDECREF(items);
  }
};

struct EventWriter : OfItsOwnType<EventWriter> {
  PyObject_HEAD
  PyObject *segments, *make_room, *locate, *introduce, *encode, *control;
  const volatile int64_t* flags;  // The control file's words, which other processes write and `control` keeps mapped.
  uint64_t serial;
  Located located[kSampleStream + 1];

  ThreadClock* Clock();  // the calling thread's
  Reference Begin(int64_t kind, int64_t subject, int64_t epoch, int64_t batch, int64_t value = 0);
  bool Add(int64_t kind, int64_t subject, int64_t epoch, int64_t batch, const Moment& since, const Moment& until,
           int64_t value = 0);
  Reference SampleBlock(int64_t size, PyObject* keys = Py_None, PyObject* dataset_keys = Py_None);
  bool Reserve(int stream, int64_t size, Space& space);
  bool Claim(int stream, int64_t size);
  void Release();
};

PyObject* ToTuple(const Moment& moment);
bool ToMoment(PyObject* object, Moment& moment);

bool MakeWriterTypes();
bool MakeBlockTypes();

}  // namespace looptrace
