// The words that all of a run's processes share: looptrace/record/control.py and budget.py, from C++.
#pragma once

#include <cstddef>
#include <cstdint>

namespace looptrace {

class Control {
 public:
  explicit Control(const char* path);
  Control(const Control&) = delete;
  ~Control();

  bool IsOpen() const { return words_ != nullptr; }
  bool IsThinning() const;
  size_t SegmentAfter(size_t last_size) const;
  // Takes disk space from the budget. Once one claim is refused, all are.
  bool Claim(size_t size);
  void MarkWriteFailure(int error);

 private:
  int64_t Load(int word) const;
  void SetOnce(int word, int64_t value);

  int64_t* words_ = nullptr;
};

}  // namespace looptrace
