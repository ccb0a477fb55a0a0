// Stands in for libdali.so, with the names that the library looks for. Unlike the real one it can be
// compiled with the thread sanitizer, which must see every lock to tell a race from a hand-over.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace dali {

// Does what NVTX does at its first range: offers its table to the library in NVTX_INJECTION64_PATH.
bool ConnectNvtx();
void Push(const char* text);
void PushRegistered(const char* text);
void Pop();

struct Range {
  explicit Range(const char* text) { Push(text); }
  ~Range() { Pop(); }
};

class ThreadPool {
 public:
  explicit ThreadPool(int size);
  virtual ~ThreadPool();
  virtual void AddWork(std::function<void(int)> work, int64_t priority) = 0;
  virtual void AddWork(std::function<void()> work, int64_t priority) = 0;

  // Waits for all the work, and returns how many items have thrown.
  int Finish();

 protected:
  void Enqueue(std::function<void(int)> work);

 private:
  void Serve(int index);

  std::mutex lock_;
  std::condition_variable changed_;
  std::deque<std::function<void(int)>> queue_;
  int unfinished_ = 0, thrown_ = 0;
  bool is_closing_ = false;
  std::vector<std::thread> threads_;
};

struct OldThreadPool : ThreadPool {
  using ThreadPool::ThreadPool;
  void AddWork(std::function<void(int)> work, int64_t priority) override;
  void AddWork(std::function<void()> work, int64_t priority) override;
};

struct ThreadPoolFacade : ThreadPool {
  using ThreadPool::ThreadPool;
  void AddWork(std::function<void(int)> work, int64_t priority) override;
  void AddWork(std::function<void()> work, int64_t priority) override;
};

// The virtual calls. Their read of the vtable is not checked: wrapping swaps one aligned word under it by design.
void Submit(ThreadPool& pool, std::function<void(int)> work);
void Submit(ThreadPool& pool, std::function<void()> work);

}  // namespace dali
