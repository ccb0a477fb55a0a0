// The twin of SampleSheet in capture/sheet.py, which documents it.
#include "pen.h"

#include <structmember.h>

#include <cstring>

namespace looptrace {
namespace {

enum Word { kSize, kLayout, kProcessCpu, kCollateStart, kStamps };
constexpr int64_t kIndices = 1, kMostSamples = 1LL << 32;

PyObject *sheet_type, *stamper_type;

struct Sheet {
  PyObject_HEAD
  PyObject *segment, *items;
  int64_t* words;
  long long size, position, stamped;

  void Stamp() {
    if (size && stamped <= size) words[kStamps + stamped++] = Now(CLOCK_MONOTONIC);
  }

  void Release() {
    Py_XDECREF(segment);
    Py_XDECREF(items);
  }
};

// Hands out a sheet's items, with a stamp before each and one after the last.
struct Stamper {
  PyObject_HEAD
  PyObject *sheet, *items;

  void Release() {
    Py_XDECREF(sheet);
    Py_XDECREF(items);
  }
};

PyObject* Next(Stamper* stamper) {
  reinterpret_cast<Sheet*>(stamper->sheet)->Stamp();
  return PyIter_Next(stamper->items);
}

PyObject* Iterate(Sheet* sheet) {
  PyObject* items = PyObject_GetIter(sheet->items ? sheet->items : Py_None);
  Stamper* stamper = items ? New<Stamper>(stamper_type) : nullptr;
  if (!stamper) return Py_XDECREF(items), nullptr;
  stamper->sheet = Py_NewRef(&sheet->ob_base);
  stamper->items = items;
  return &stamper->ob_base;
}

Py_ssize_t Length(Sheet* sheet) { return sheet->size; }

PyObject* Stamp(Sheet* sheet, PyObject*) { return sheet->Stamp(), Py_NewRef(Py_None); }

PyObject* StartCollating(Sheet* sheet, PyObject*) {
  sheet->words[kCollateStart] = Now(CLOCK_MONOTONIC);
  return Py_NewRef(Py_None);
}

bool Holds(const Sheet* sheet, int64_t word) {
  if (0 <= word && word <= kStamps + sheet->size) return true;
  return PyErr_SetString(PyExc_IndexError, "the sheet has no such word"), false;
}

PyObject* Read(Sheet* sheet, PyObject* number) {
  int64_t word;
  return ToIntegers(&number, 1, word) && Holds(sheet, word) ? PyLong_FromLongLong(sheet->words[word]) : nullptr;
}

PyObject* Write(Sheet* sheet, Arguments arguments, Py_ssize_t count) {
  int64_t word = 0, value = 0;
  if (!HasCount(count, 2, 2) || !ToIntegers(arguments, 2, word, value) || !Holds(sheet, word)) return nullptr;
  sheet->words[word] = value;
  return Py_NewRef(Py_None);
}

Sheet* Blank(Pen* pen, int64_t size, int64_t layout, int64_t tail_bytes) {
  Space space;
  if (!pen->Reserve(kSampleStream, 8 * (kStamps + size + 1) + tail_bytes, space)) return nullptr;
  Sheet* sheet = New<Sheet>(sheet_type);
  if (!sheet) return Py_DecRef(space.segment), nullptr;
  sheet->segment = space.segment;
  sheet->position = space.position;
  sheet->words = reinterpret_cast<int64_t*>(space.address);
  sheet->words[kSize] = sheet->size = size;
  sheet->words[kLayout] = layout;
  return sheet;
}

// False for any keys but a list of `size` plain integers.
bool CopyIndices(PyObject* keys, int64_t size, int64_t* to) {
  if (PyList_Size(keys) != size) return false;
  for (int64_t i = 0; i < size; ++i) {
    PyObject* key = PyList_GetItem(keys, i);
    int overflow = !PyLong_CheckExact(key);
    if (!overflow) to[i] = PyLong_AsLongLongAndOverflow(key, &overflow);
    if (overflow) return false;
  }
  return true;
}

Sheet* Encoded(Pen* pen, int64_t size, PyObject* keys, PyObject* dataset_keys) {
  const Reference encoded(PyObject_CallFunctionObjArgs(pen->encode, keys, dataset_keys, nullptr));
  long long layout;
  PyObject* tail;
  if (!encoded || !PyArg_ParseTuple(encoded.get(), "LS", &layout, &tail)) return nullptr;
  Sheet* sheet = Blank(pen, size, layout, PyBytes_Size(tail));
  if (sheet) std::memcpy(sheet->words + kStamps + size + 1, PyBytes_AsString(tail), PyBytes_Size(tail));
  return sheet;
}

Sheet* WithKeys(Pen* pen, int64_t size, PyObject* keys, PyObject* dataset_keys) {
  if (keys == Py_None) return Blank(pen, size, 0, 0);
  const bool is_list = PyList_CheckExact(keys) && PyList_Size(keys);
  if (is_list && dataset_keys == Py_None && PyLong_CheckExact(PyList_GetItem(keys, 0))) {
    Sheet* sheet = Blank(pen, size, kIndices, 8 * size);
    if (!sheet || CopyIndices(keys, size, sheet->words + kStamps + size + 1)) return sheet;
    Py_DecRef(&sheet->ob_base);
  }
  return Encoded(pen, size, keys, dataset_keys);
}

PyMethodDef methods[] = {
    Method("stamp", Stamp, METH_NOARGS),
    Method("start_collating", StartCollating, METH_NOARGS),
    Method("read", Read, METH_O),
    Method("write", Write),
    {},
};
PyMemberDef members[] = {
    {"size", T_LONGLONG, offsetof(Sheet, size), READONLY, nullptr},
    {"position", T_LONGLONG, offsetof(Sheet, position), READONLY, nullptr},
    {"items", T_OBJECT, offsetof(Sheet, items), 0, nullptr},
    {},
};

}  // namespace

PyObject* NewSheet(Pen* pen, Arguments arguments, Py_ssize_t count) {
  int64_t size = 0;
  if (!HasCount(count, 1, 3) || !ToIntegers(arguments, 1, size)) return nullptr;
  if (size < 0 || size > kMostSamples) return PyErr_Format(PyExc_ValueError, "no sheet has %lld samples", 1LL * size);
  Sheet* sheet = WithKeys(pen, size, count > 1 ? arguments[1] : Py_None, count > 2 ? arguments[2] : Py_None);
  return sheet ? &sheet->ob_base : nullptr;
}

bool MakeSheetTypes() {
  constexpr unsigned kFlags = Py_TPFLAGS_DISALLOW_INSTANTIATION;
  sheet_type = MakeType<Sheet>("looptrace.SampleSheet", kFlags, Slot(Py_tp_methods, methods),
                               Slot(Py_tp_members, members), Slot(Py_tp_iter, Iterate), Slot(Py_sq_length, Length));
  if (!sheet_type) return false;
  stamper_type = MakeType<Stamper>("looptrace.Stamper", kFlags, Slot(Py_tp_iter, PyObject_SelfIter),
                                   Slot(Py_tp_iternext, Next));
  return stamper_type != nullptr;
}

}  // namespace looptrace
