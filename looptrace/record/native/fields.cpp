#include "fields.h"

#include <cstring>

namespace looptrace {

// Each of a class's `__slots__` is among its members, which the stable ABI describes.
Py_ssize_t OffsetOfSlot(PyObject* type, const char* name) {
  auto* each = reinterpret_cast<PyTypeObject*>(type);
  for (; each; each = static_cast<PyTypeObject*>(PyType_GetSlot(each, Py_tp_base))) {
    auto* member = static_cast<PyMemberDef*>(PyType_GetSlot(each, Py_tp_members));
    for (; member && member->name; ++member) {
      if (member->type == T_OBJECT_EX && std::strcmp(member->name, name) == 0) return member->offset;
    }
  }
  PyErr_Format(PyExc_TypeError, "%R has no slot named %s, so looptrace's C++ must be built again", type, name);
  return 0;
}

bool Class::FindAll() {
  for (Class* each = first; each; each = each->next) {
    PyObject* module = each->type ? nullptr : PyDict_GetItemString(PyImport_GetModuleDict(), each->module);
    if (!module || !PyModule_Check(module)) continue;
    PyObject* type = PyDict_GetItemString(PyModule_GetDict(module), each->name);
    if (!type || !PyType_Check(type)) continue;  // Its module is still being imported.
    for (Field* field = each->fields; field; field = field->next) {
      if (!(field->offset = OffsetOfSlot(type, field->name))) return false;
    }
    each->type = Py_NewRef(type);
  }
  return true;
}

}  // namespace looptrace
