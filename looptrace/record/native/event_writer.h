// The twin of EventWriter in record/event_writer.py, which documents it. Every function here runs with the GIL held.
#pragma once

#include "extension.h"
#include "records.h"

namespace looptrace {

// Fresh bytes in a segment, with a new reference to the Python object that keeps them mapped.
struct Space {
  PyObject* segment;
  char* address;
  int64_t position;  // in the file
};

// Where the segment that the writer is filling lies.
struct Located {
  Space start;
  int64_t limit;
};

struct EventWriter {
  PyObject_HEAD
  PyObject *segments, *make_room, *locate, *introduce, *encode;
  uint64_t serial;
  Located located[kSampleStream + 1];

  bool Reserve(int stream, int64_t size, Space& space);
  void Release();
};

PyObject* NewBlock(EventWriter* writer, Arguments arguments, Py_ssize_t count);
bool MakeBlockTypes();

}  // namespace looptrace
