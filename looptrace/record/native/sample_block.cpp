// The twin of SampleBlock in record/sample_block.py, which documents it.
#include "event_writer.h"

#include <cstring>

namespace looptrace {
namespace {

constexpr int64_t kIndices = 1, kMostSamples = 1LL << 32, kStamps = Block::kStamps;

// Hands out a block's items, with a stamp before each and one after the last. Then collation begins.
struct Stamper : OfItsOwnType<Stamper> {
  PyObject_HEAD
  PyObject *block, *items;

  void Release() {
    Py_XDECREF(block);
    Py_XDECREF(items);
  }
};

PyObject* Next(Stamper* stamper) {
  Block* block = reinterpret_cast<Block*>(stamper->block);
  block->Stamp();
  PyObject* item = PyIter_Next(stamper->items);
  if (!item && !PyErr_Occurred()) block->StartCollating();
  return item;
}

PyObject* Iterate(Block* block) {
  PyObject* items = PyObject_GetIter(block->items ? block->items : Py_None);
  Stamper* stamper = items ? New<Stamper>(Stamper::type) : nullptr;
  if (!stamper) return Py_XDECREF(items), nullptr;
  stamper->block = Py_NewRef(&block->ob_base);
  stamper->items = items;
  return &stamper->ob_base;
}

Py_ssize_t Length(Block* block) { return block->size; }

PyObject* Stamp(Block* block, PyObject*) { return block->Stamp(), Py_NewRef(Py_None); }

PyObject* StartCollating(Block* block, PyObject*) { return block->StartCollating(), Py_NewRef(Py_None); }

bool Holds(const Block* block, int64_t word) {
  if (0 <= word && word <= kStamps + block->size) return true;
  return PyErr_SetString(PyExc_IndexError, "the block has no such word"), false;
}

PyObject* Read(Block* block, PyObject* number) {
  int64_t word;
  return ToIntegers(&number, 1, word) && Holds(block, word) ? PyLong_FromLongLong(block->words[word]) : nullptr;
}

PyObject* Write(Block* block, Arguments arguments, Py_ssize_t count) {
  int64_t word = 0, value = 0;
  if (!HasCount(count, 2, 2) || !ToIntegers(arguments, 2, word, value) || !Holds(block, word)) return nullptr;
  block->words[word] = value;
  return Py_NewRef(Py_None);
}

Block* Blank(EventWriter* writer, int64_t size, int64_t layout, int64_t tail_bytes) {
  Space space;
  if (!writer->Reserve(kSampleStream, 8 * (kStamps + size + 1) + tail_bytes, space)) return nullptr;
  Block* block = New<Block>(Block::type);
  if (!block) return Py_DecRef(space.segment), nullptr;
  block->segment = space.segment;
  block->position = space.position;
  block->words = reinterpret_cast<int64_t*>(space.address);
  block->words[Block::kSize] = block->size = size;
  block->words[Block::kLayout] = layout;
  return block;
}

// False for any keys but a list of `size` plain integers.
bool CopyIndices(PyObject* keys, int64_t size, int64_t* to) {
  if (PyList_Size(keys) != size) return false;
  for (int64_t i = 0; i < size; ++i) {
    PyObject* key = PyList_GetItem(keys, i);
    int overflow = !PyLong_CheckExact(key);
    if (!overflow) to[i] = PyLong_AsLongAndOverflow(key, &overflow);
    if (overflow) return false;
  }
  return true;
}

Block* Encoded(EventWriter* writer, int64_t size, PyObject* keys, PyObject* dataset_keys) {
  const Reference encoded(PyObject_CallFunctionObjArgs(writer->encode, keys, dataset_keys, nullptr));
  long long layout;
  PyObject* tail;
  if (!encoded || !PyArg_ParseTuple(encoded.get(), "LS", &layout, &tail)) return nullptr;
  Block* block = Blank(writer, size, layout, PyBytes_Size(tail));
  if (block) std::memcpy(block->words + kStamps + size + 1, PyBytes_AsString(tail), PyBytes_Size(tail));
  return block;
}

Block* WithKeys(EventWriter* writer, int64_t size, PyObject* keys, PyObject* dataset_keys) {
  if (keys == Py_None) return Blank(writer, size, 0, 0);
  const bool is_list = PyList_CheckExact(keys) && PyList_Size(keys);
  if (is_list && dataset_keys == Py_None && PyLong_CheckExact(PyList_GetItem(keys, 0))) {
    Block* block = Blank(writer, size, kIndices, 8 * size);
    if (!block || CopyIndices(keys, size, block->words + kStamps + size + 1)) return block;
    Py_DecRef(&block->ob_base);
  }
  return Encoded(writer, size, keys, dataset_keys);
}

PyMethodDef methods[] = {
    Method("stamp", Stamp, METH_NOARGS),
    Method("start_collating", StartCollating, METH_NOARGS),
    Method("read", Read, METH_O),
    Method("write", Write),
    {},
};
PyMemberDef members[] = {
    {"size", T_LONGLONG, offsetof(Block, size), READONLY, nullptr},
    {"position", T_LONGLONG, offsetof(Block, position), READONLY, nullptr},
    {"items", T_OBJECT, offsetof(Block, items), 0, nullptr},
    {},
};

}  // namespace

Reference EventWriter::SampleBlock(int64_t size, PyObject* keys, PyObject* dataset_keys) {
  if (size < 0 || size > kMostSamples) {
    return Reference(PyErr_Format(PyExc_ValueError, "no block has %lld samples", 1LL * size));
  }
  return Reference(reinterpret_cast<PyObject*>(WithKeys(this, size, keys, dataset_keys)));
}

bool MakeBlockTypes() {
  constexpr unsigned kFlags = Py_TPFLAGS_DISALLOW_INSTANTIATION;
  Block::type = MakeType<Block>("looptrace.SampleBlock", kFlags, Slot(Py_tp_methods, methods),
                                Slot(Py_tp_members, members), Slot(Py_tp_iter, Iterate), Slot(Py_sq_length, Length));
  if (!Block::type) return false;
  Stamper::type = MakeType<Stamper>("looptrace.Stamper", kFlags, Slot(Py_tp_iter, PyObject_SelfIter),
                                    Slot(Py_tp_iternext, Next));
  return Stamper::type != nullptr;
}

}  // namespace looptrace
