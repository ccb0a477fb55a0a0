// What the types of this extension share. It uses only the stable ABI, so one build suits Python 3.10 and later.
#pragma once

#define Py_LIMITED_API 0x030A0000
#include <Python.h>
#include <structmember.h>

#include <cstdint>
#include <initializer_list>
#include <memory>

#ifdef __cpp_exceptions
#error "Use -fno-exceptions. Python ends a daemon thread by unwinding it, which would run destructors without the GIL."
#endif

namespace looptrace {

using Arguments = PyObject* const*;

struct Unreference {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Reference = std::unique_ptr<PyObject, Unreference>;

inline bool IsExactly(PyObject* object, const void* type) { return object && Py_TYPE(object) == type; }

// Borrowed. It is null, with no exception, unless this is a tuple that has such an item.
inline PyObject* ItemOf(PyObject* tuple, Py_ssize_t place) {
  return IsExactly(tuple, &PyTuple_Type) && place < Py_SIZE(tuple) ? PyTuple_GetItem(tuple, place) : nullptr;
}

inline PyObject* Import(const char* module, const char* name) {
  const Reference found(PyImport_ImportModule(module));
  return found ? PyObject_GetAttrString(found.get(), name) : nullptr;
}

template <typename Object>
struct OfItsOwnType {
  // Null for an object of any other type.
  static Object* In(PyObject* object) { return IsExactly(object, type) ? reinterpret_cast<Object*>(object) : nullptr; }
  static void Free(Object* object) { PyObject_Free(object); }
  static inline PyObject* type = nullptr;
};

// Zeroed, for a type that the garbage collector does not track.
template <typename Object>
Object* New(PyObject* type) {
  void* memory = PyObject_Malloc(sizeof(Object));
  if (!memory) return PyErr_NoMemory(), nullptr;
  Object* object = new (memory) Object{};
  PyObject_Init(&object->ob_base, reinterpret_cast<PyTypeObject*>(type));
  return object;
}

// An object's `Release` lets go of the references that it holds.
template <typename Object>
void Deallocate(Object* object) {
  auto* type = reinterpret_cast<PyObject*>(Py_TYPE(&object->ob_base));
  object->Release();
  Object::Free(object);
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
