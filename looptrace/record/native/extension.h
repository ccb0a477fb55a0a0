// What the types of this extension share. It uses only the stable ABI, so one build suits Python 3.10 and later.
#pragma once

#define Py_LIMITED_API 0x030A0000
#include <Python.h>

#include <cstdint>
#include <memory>

namespace looptrace {

using Arguments = PyObject* const*;

struct Unreference {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, Unreference>;

template <typename Object>
Object* New(PyObject* type) {  // zeroed
  return reinterpret_cast<Object*>(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(type), 0));
}

// An object's `Release` lets go of the references that it holds.
template <typename Object>
void Deallocate(Object* object) {
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(&object->ob_base));
  object->Release();
  PyObject_Free(object);
  Py_DECREF(type);
}

template <typename Function>
PyMethodDef Method(const char* name, Function* function, int flags = METH_FASTCALL) {
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(function)), flags, nullptr};
}

template <typename Pointer>
PyType_Slot Slot(int id, Pointer* pointer) {
  return {id, reinterpret_cast<void*>(pointer)};
}

template <typename Object, typename... Slots>
PyObject* MakeType(const char* name, unsigned flags, Slots... given) {
  PyType_Slot slots[] = {Slot(Py_tp_dealloc, Deallocate<Object>), given..., {}};
  PyType_Spec spec{name, sizeof(Object), 0, flags, slots};
  return PyType_FromSpec(&spec);
}

inline bool HasCount(Py_ssize_t count, Py_ssize_t least, Py_ssize_t most) {
  if (count < least || count > most) PyErr_Format(PyExc_TypeError, "expected %zd to %zd arguments", least, most);
  return least <= count && count <= most;
}

// Fills in as many of `numbers` as there are arguments. False with an exception set.
template <typename... Numbers>
bool ToIntegers(Arguments arguments, Py_ssize_t count, Numbers&... numbers) {
  Py_ssize_t place = 0;
  return ((place >= count || (numbers = PyLong_AsLongLong(arguments[place++])) != -1 || !PyErr_Occurred()) && ...);
}

}  // namespace looptrace
