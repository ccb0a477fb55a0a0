// A shortcut does what a Timing's `begin` and `end` do (see record/timing.py), for ordinary calls only.
//
// It declines any other call by returning false with no exception set, before it has changed anything, and the
// Python is then called in its place. So either half may be C++ while the other is Python.
#pragma once

#include "event_writer.h"
#include "fields.h"

namespace looptrace {

struct Attachments : Instance {
  PYTHON_CLASS(Attachments, "looptrace.record.recorder")
  SLOT(_by_id)
};

struct Recorder : Instance {
  PYTHON_CLASS(Recorder, "looptrace.record.recorder")
  SLOT(_main_ident) SLOT(_main_locals) SLOT(attached) SLOT(events) SLOT(loading) SLOT(local)

  // These get and set an attribute of `local`.
  Reference Local(Name& name) const {
    return IsOnTheMainThread() ? Reference(Py_NewRef(name.In(_main_locals()))) : name.Of(local());
  }
  bool SetLocal(Name& name, PyObject* value) const {
    return IsOnTheMainThread() ? name.Put(_main_locals(), value) : name.Set(local(), value);
  }
  bool IsOnTheMainThread() const { return _main_ident().Number() == static_cast<int64_t>(PyThread_get_thread_ident()); }

  // These keep `loading`, if anything has asked for that.
  bool BeginLoading(PyObject* event) const { return loading() == Py_None || PySet_Add(loading(), event) == 0; }
  bool EndLoading(Event* event) const { return loading() == Py_None || PySet_Discard(loading(), &event->ob_base) >= 0; }

  // Borrowed. It is null if the object has no state of ours.
  PyObject* AttachedTo(PyObject* owner) const {
    const Attachments attachments(attached());
    const Reference id(PyLong_FromVoidPtr(owner));
    return attachments && id ? ItemOf(PyDict_GetItemWithError(attachments._by_id(), id.get()), 0) : nullptr;
  }
};

// One call to a wrapper, with the recorder that was current as it began.
class Call {
 public:
  Call(PyObject* timing, PyObject* arguments) : timing(timing), arguments(arguments) {}

  // What a timing's `begin` would return. It is made into a tuple only if the Python must end the call.
  template <typename... Parts>
  bool Keep(Parts*... parts) {
    static_assert(sizeof...(parts) <= kMostParts);
    ((kept_[count_++].reset(Py_NewRef(parts))), ...);
    return true;
  }
  PyObject* Kept(int place) const { return kept_[place].get(); }  // null past the last

  PyObject *const timing, *const arguments;
  Recorder recorder{nullptr};
  EventWriter* writer = nullptr;

 protected:
  static constexpr int kMostParts = 5;
  Reference kept_[kMostParts];
  int count_ = 0;
};

struct Shortcut {
  using Begin = bool (*)(Call&);                  // It keeps nothing if the call need not be ended.
  using End = bool (*)(Call&, PyObject* result);  // of a call that did not raise

  Shortcut(const Class& timing, Begin begin, End end) : timing(timing), begin(begin), end(end), next(first) {
    first = this;
  }

  const Class& timing;
  Begin begin;
  End end;
  const Shortcut* next;
  static inline const Shortcut* first = nullptr;
};

struct Wrapper : OfItsOwnType<Wrapper> {
  PyObject_HEAD
  PyObject *probe, *original, *timing, *dict, *weak_references;
  const Shortcut* shortcut;
  Field has_failed;  // the probe's

  static void Free(Wrapper* wrapper) { PyObject_GC_Del(wrapper); }
  void Release();
};

PyObject* MakeWrapperType();

}  // namespace looptrace
