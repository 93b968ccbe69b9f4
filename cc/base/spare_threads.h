#ifndef TFS_CC_BASE_SPARE_THREADS_H_
#define TFS_CC_BASE_SPARE_THREADS_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

namespace tfs {

// Threads that join in a caller's work while there are CPUs to spare. They sleep between calls,
// since a thread that is started for one call is often queued behind its caller.
//
// The threads never end, so an instance must never be destroyed.
class SpareThreads {
 public:
  // Runs `work` on this thread and on up to `most` others, and returns when all have finished.
  // Callers and helpers together stay within the available CPUs, so under a parallel map that
  // already fills them nobody helps. `work` must not throw.
  void Run(int most, const std::function<void()>& work);

 private:
  struct Job {
    const std::function<void()>& work;
    int running = 0;
  };

  void Serve();

  std::mutex mutex_;
  std::condition_variable offered_;
  std::condition_variable finished_;
  std::deque<Job*> offers_;  // A job stands here once for each helper that it could still use.
  int num_threads_ = 0;
  int num_busy_ = 0;  // Callers, working helpers and open offers.
};

}  // namespace tfs

#endif  // TFS_CC_BASE_SPARE_THREADS_H_
