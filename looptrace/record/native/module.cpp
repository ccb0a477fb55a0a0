#include "shortcut.h"

PyMODINIT_FUNC PyInit__recorder() {
  using namespace looptrace;
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_recorder", {}, -1, {}, {}, {}, {}, {}};
  if (!MakeBlockTypes() || !MakeWriterTypes() || !MakeWrapperType()) return nullptr;
  Reference module(PyModule_Create(&definition));
  if (!module || PyModule_AddObjectRef(module.get(), "EventWriter", EventWriter::type) < 0) return nullptr;
  return PyModule_AddObjectRef(module.get(), "Wrapper", Wrapper::type) < 0 ? nullptr : module.release();
}
