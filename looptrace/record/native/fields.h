// Direct access to the `__slots__` of looptrace's own Python objects, so that C++ and Python share one state.
#pragma once

#include <utility>

#include "extension.h"
#include "records.h"

namespace looptrace {

// Where instances of `type` keep that slot. Zero, with an exception set, if they have none.
Py_ssize_t OffsetOfSlot(PyObject* type, const char* name);

static_assert(sizeof(long) == sizeof(int64_t), "On a 32-bit system the package installs without its C++.");

// kUnknown for anything but a plain integer of 64 bits.
inline int64_t NumberIn(PyObject* object) {
  int overflow;
  return object && PyLong_CheckExact(object) ? PyLong_AsLongAndOverflow(object, &overflow) : kUnknown;
}

struct Class;

struct Field {
  Field() = default;
  Field(Class& owner, const char* name);

  const char* name = nullptr;
  Field* next = nullptr;
  Py_ssize_t offset = 0;
  // The integer that was last read from this slot or put in it. Decoding one costs more than the rest of a read.
  PyObject* seen = nullptr;
  int64_t number = 0;
};

// One slot of one object. If memory runs out, an assignment leaves the old value and sets an exception.
class Value {
 public:
  Value(PyObject* owner, Field& field)
      : place_(*reinterpret_cast<PyObject**>(reinterpret_cast<char*>(owner) + field.offset)), field_(field) {}

  // Borrowed, and so good only until Python next runs. An empty slot reads as None.
  operator PyObject*() const { return place_ ? place_ : Py_None; }

  int64_t Number() const {
    if (!IsExactly(place_, &PyLong_Type)) return kUnknown;
    if (place_ != field_.seen) Remember(NumberIn(place_));
    return field_.number;
  }

  void Take(PyObject* owned) {
    if (owned) Reference(std::exchange(place_, owned));
  }
  void Set(PyObject* borrowed) { Take(Py_NewRef(borrowed)); }

  void SetNumber(int64_t number) {
    const bool was_a_number = IsExactly(place_, &PyLong_Type);
    if (was_a_number && number == Number()) return;
    PyObject* made = PyLong_FromLong(number);
    Take(made);
    if (made && was_a_number) Remember(number);
  }
  void Add(int64_t more) { SetNumber(Number() + more); }

 private:
  void Remember(int64_t number) const {
    field_.number = number;
    Reference(std::exchange(field_.seen, Py_NewRef(place_)));
  }

  PyObject*& place_;
  Field& field_;
};

struct Class {
  Class(const char* module, const char* name) : module(module), name(name), next(first) { first = this; }

  // Finds the classes of the modules that have been imported. It fails if one lacks a slot that is declared here.
  static bool FindAll();

  const char *module, *name;
  PyObject* type = nullptr;
  Field* fields = nullptr;
  Class* next;
  static inline Class* first = nullptr;
};

inline Field::Field(Class& owner, const char* name) : name(name), next(owner.fields) { owner.fields = this; }

// A reference to an object of exactly one class. Made from any other object it is false, and must not be used.
class Instance {
 public:
  Instance(const Class& kind, PyObject* object) : object_(IsExactly(object, kind.type) ? Py_NewRef(object) : nullptr) {}
  explicit operator bool() const { return object_ != nullptr; }
  PyObject* get() const { return object_.get(); }

 private:
  Reference object_;
};

// These go in a struct that extends Instance and is named as the Python class is. Each slot becomes a method.
#define PYTHON_CLASS(name, module)         \
  static inline Class kind{module, #name}; \
  explicit name(PyObject* object) : Instance(kind, object) {}
#define SLOT(name)                                 \
  static inline Field field_of_##name{kind, #name}; \
  Value name() const { return {get(), field_of_##name}; }

// The name of an attribute of an object that is not ours.
class Name {
 public:
  constexpr explicit Name(const char* text) : text_(text) {}

  // Null with an exception set.
  Reference Of(PyObject* owner) { return Reference(Interned() ? PyObject_GetAttr(owner, interned_) : nullptr); }
  bool Set(PyObject* owner, PyObject* value) { return Interned() && PyObject_SetAttr(owner, interned_, value) == 0; }
  // Borrowed, from a dict of attributes. None if it is not there.
  PyObject* In(PyObject* dict) {
    PyObject* found = Interned() ? PyDict_GetItemWithError(dict, interned_) : nullptr;
    return found ? found : Py_None;
  }
  bool Put(PyObject* dict, PyObject* value) { return Interned() && PyDict_SetItem(dict, interned_, value) == 0; }

  PyObject* Interned() { return interned_ ? interned_ : interned_ = PyUnicode_InternFromString(text_); }

 private:
  const char* text_;
  PyObject* interned_ = nullptr;
};

}  // namespace looptrace
