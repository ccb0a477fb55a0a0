// The twin of the wrapper in record/timing.py. It has no Python frame, so no traceback or warning can show it.
#include "shortcut.h"

namespace looptrace {
namespace {

PyObject *session_globals, *current_recorder, *is_finalizing, *method_type;
Name recorder_name("_recorder"), fail("fail"), begin("begin"), end("end");

// Sets the pending exception aside for as long as it lives, so that Python can be called.
class Raised {
 public:
  Raised() {
    PyErr_Fetch(&type_, &error, &traceback_);
    PyErr_NormalizeException(&type_, &error, &traceback_);
  }
  ~Raised() {
    for (PyObject* part : {type_, error, traceback_}) Py_XDECREF(part);
  }

  PyObject* WithItsTraceback() {
    if (traceback_) PyException_SetTraceback(error, traceback_);
    return error;
  }

  void RaiseAgain() {
    PyErr_Restore(type_, error, traceback_);
    type_ = error = traceback_ = nullptr;
  }

  PyObject* error;

 private:
  PyObject *type_, *traceback_;
};

// Modules are then being torn down, so none of our Python can be trusted to run.
bool IsFinalizing() { return Reference(PyObject_CallNoArgs(is_finalizing)).get() == Py_True; }

// The pending exception came from our own code. Returns false if it is the program's after all, and still pending.
bool TurnOff(PyObject* probe) {
  if (!PyErr_ExceptionMatches(PyExc_Exception)) return false;
  Raised failure;
  return IsFinalizing() ||
         Reference(PyObject_CallMethodObjArgs(probe, fail.Interned(), failure.WithItsTraceback(), nullptr));
}

// Each method returns false with an exception set.
class TimedCall : Call {
 public:
  TimedCall(Wrapper& wrapper, PyObject* arguments) : Call(wrapper.timing, arguments), wrapper_(wrapper) {}

  bool Begin() {
    if (Value(wrapper_.probe, wrapper_.has_failed) != Py_False) return true;
    recorder = Recorder(recorder_name.In(session_globals));
    writer = recorder ? EventWriter::In(recorder.events()) : nullptr;
    if (writer && writer->flags[kClosed]) return true;
    if (writer) events_.reset(Py_NewRef(&writer->ob_base));
    const bool is_done = writer && wrapper_.shortcut && wrapper_.shortcut->begin(*this);
    if (!is_done && !PyErr_Occurred() && !IsFinalizing()) BeginInPython();
    return !PyErr_Occurred();
  }

  bool End(PyObject* result, PyObject* error) {
    const bool has_shortcut = error == Py_None && writer && wrapper_.shortcut && wrapper_.shortcut->end;
    const bool is_done = has_shortcut && wrapper_.shortcut->end(*this, result);
    if (!is_done && !PyErr_Occurred() && !IsFinalizing()) EndInPython(result, error);
    return !PyErr_Occurred();
  }

  bool IsTimed() const { return count_ > 0; }
  PyObject* ArgumentsToPass() const { return IsTimed() ? Kept(0) : arguments; }

 private:
  void BeginInPython() {
    const Reference current(writer ? Py_NewRef(recorder.get()) : PyObject_CallNoArgs(current_recorder));
    if (!current || current.get() == Py_None) return;
    tuple_.reset(PyObject_CallMethodObjArgs(timing, begin.Interned(), current.get(), arguments, nullptr));
    if (!tuple_ || tuple_.get() == Py_None) return;
    if (!IsExactly(ItemOf(tuple_.get(), 0), &PyTuple_Type)) {
      return PyErr_SetString(PyExc_TypeError, "a timing must return a tuple that begins with the arguments");
    }
    while (count_ < kMostParts && ItemOf(tuple_.get(), count_)) Keep(ItemOf(tuple_.get(), count_));
  }

  void EndInPython(PyObject* result, PyObject* error) {
    if (!tuple_) tuple_.reset(PyTuple_Pack(count_, Kept(0), Kept(1), Kept(2), Kept(3), Kept(4)));
    if (tuple_) Reference(PyObject_CallMethodObjArgs(timing, end.Interned(), tuple_.get(), result, error, nullptr));
  }

  Wrapper& wrapper_;
  Reference events_, tuple_;
};

PyObject* CallThrough(Wrapper* wrapper, PyObject* arguments, PyObject* options) {
  // The call may drop the last other reference, as when tracing stops inside it.
  const Reference alive(Py_NewRef(&wrapper->ob_base));
  TimedCall call(*wrapper, arguments);
  if (!call.Begin() && !TurnOff(wrapper->probe)) return nullptr;
  Reference result(PyObject_Call(wrapper->original, call.ArgumentsToPass(), options));
  if (!call.IsTimed()) return result.release();
  if (result) return call.End(result.get(), Py_None) || TurnOff(wrapper->probe) ? result.release() : nullptr;
  Raised raised;
  if (call.End(Py_None, raised.error) || TurnOff(wrapper->probe)) return raised.RaiseAgain(), nullptr;
  Raised interruption;  // A signal's handler raised it while the first was on its way.
  if (interruption.error != raised.error)
    PyException_SetContext(interruption.error, Py_NewRef(raised.WithItsTraceback()));
  return interruption.RaiseAgain(), nullptr;
}

// As a function becomes a method.
PyObject* Bind(PyObject* wrapper, PyObject* owner, PyObject*) {
  if (!owner || owner == Py_None) return Py_NewRef(wrapper);
  return PyObject_CallFunctionObjArgs(method_type, wrapper, owner, nullptr);
}

// Borrowed. Null unless the wrapper has taken the original's place in a library, and so goes by its name.
PyObject* NameOf(const Wrapper* wrapper) {
  return wrapper->dict ? PyDict_GetItemString(wrapper->dict, "looptrace_goes_by") : nullptr;
}

// Any other stands for a callable of the program's, which is what a pickle or a copy must get.
PyObject* Reduce(Wrapper* wrapper, PyObject*) {
  if (PyObject* name = NameOf(wrapper)) return Py_NewRef(name);
  const Reference item_of(Import("operator", "getitem"));
  return item_of ? Py_BuildValue("O((O)i)", item_of.get(), wrapper->original, 0) : nullptr;
}

// To `isinstance`, a wrapper in a function's place is a function. `mock` and `torch.compile` bind only those to `self`.
PyObject* ClassOf(PyObject* wrapper, void*) {
  const Wrapper* own = Wrapper::In(wrapper);
  return NameOf(own) ? PyObject_GetAttrString(own->original, "__class__") : PyObject_Type(wrapper);
}

// What only a function has, for code that inspects the method that it is about to patch or profile.
PyObject* OfTheOriginal(PyObject* wrapper, void* name) {
  return PyObject_GetAttrString(Wrapper::In(wrapper)->original, static_cast<const char*>(name));
}
PyGetSetDef Forwarded(const char* name) { return {name, OfTheOriginal, nullptr, nullptr, const_cast<char*>(name)}; }

PyObject* Describe(Wrapper* wrapper) { return PyObject_Repr(wrapper->original); }

// There is no tp_clear: any cycle through a wrapper also passes through a dict or a slot, which the collector clears.
int Traverse(Wrapper* wrapper, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(&wrapper->ob_base));
  for (PyObject* held : {wrapper->probe, wrapper->original, wrapper->timing, wrapper->dict}) Py_VISIT(held);
  return 0;
}

PyObject* NewWrapper(PyObject* type, PyObject* arguments, PyObject*) {
  PyObject *probe, *original, *timing;
  if (!PyArg_ParseTuple(arguments, "OOO", &probe, &original, &timing) || !Class::FindAll()) return nullptr;
  const Py_ssize_t has_failed = OffsetOfSlot(reinterpret_cast<PyObject*>(Py_TYPE(probe)), "has_failed");
  Wrapper* wrapper = has_failed ? Wrapper::In(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type), 0)) : nullptr;
  if (!wrapper) return nullptr;
  wrapper->has_failed.offset = has_failed;
  wrapper->probe = Py_NewRef(probe);
  wrapper->original = Py_NewRef(original);
  wrapper->timing = Py_NewRef(timing);
  for (const Shortcut* each = Shortcut::first; each; each = each->next) {
    if (IsExactly(timing, each->timing.type)) wrapper->shortcut = each;
  }
  return &wrapper->ob_base;
}

PyMethodDef methods[] = {Method("__reduce__", Reduce, METH_NOARGS), {}};
PyMemberDef members[] = {
    {"__dictoffset__", T_PYSSIZET, offsetof(Wrapper, dict), READONLY, nullptr},
    {"__weaklistoffset__", T_PYSSIZET, offsetof(Wrapper, weak_references), READONLY, nullptr},
    {},
};
PyGetSetDef properties[] = {
    {"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, nullptr, nullptr},
    {"__class__", ClassOf, nullptr, nullptr, nullptr},
    Forwarded("__closure__"),
    Forwarded("__code__"),
    Forwarded("__defaults__"),
    Forwarded("__globals__"),
    Forwarded("__kwdefaults__"),
    {},
};

}  // namespace

void Wrapper::Release() {
  PyObject_GC_UnTrack(this);
  if (weak_references) PyObject_ClearWeakRefs(&ob_base);
  for (PyObject* held : {probe, original, timing, dict}) Py_XDECREF(held);
}

PyObject* MakeWrapperType() {
  for (Name* name : {&recorder_name, &fail, &begin, &end}) {
    if (!name->Interned()) return nullptr;
  }
  if (!(session_globals = Import("looptrace.record.session", "__dict__"))) return nullptr;
  if (!(current_recorder = Import("looptrace.record.session", "recorder"))) return nullptr;
  if (!(is_finalizing = Import("sys", "is_finalizing")) || !(method_type = Import("types", "MethodType")))
    return nullptr;
  constexpr unsigned kFlags = Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_METHOD_DESCRIPTOR | Py_TPFLAGS_IMMUTABLETYPE;
  return Wrapper::type = MakeType<Wrapper>(
             "looptrace.Wrapper", kFlags, Slot(Py_tp_new, NewWrapper), Slot(Py_tp_call, CallThrough),
             Slot(Py_tp_descr_get, Bind), Slot(Py_tp_repr, Describe), Slot(Py_tp_traverse, Traverse),
             Slot(Py_tp_methods, methods), Slot(Py_tp_members, members), Slot(Py_tp_getset, properties));
}

}  // namespace looptrace
