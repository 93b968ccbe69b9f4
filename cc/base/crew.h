#ifndef TFS_CC_BASE_CREW_H_
#define TFS_CC_BASE_CREW_H_

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <shared_mutex>

#include "cc/base/status.h"

namespace tfs {

// Threads that work ahead of one caller, which can leave them at any time. A job may be stuck in a
// download then. So the caller does not wait for it, and only bars it from the caller's memory.
class Crew : public std::enable_shared_from_this<Crew> {
 public:
  // It must be owned by a shared_ptr. The threads run only while there are jobs for them.
  explicit Crew(int most_threads) : most_threads_(most_threads) {}

  // Queues a job: behind the others or, if it `is_urgent`, ahead of them.
  std::future<Status> Run(std::function<Status()> job, bool is_urgent);

  // A job does through this whatever touches the caller's memory. That must not take long.
  template <typename Work>
  Status UnlessStopped(Work&& work) {
    if (!stopped_) {
      const std::shared_lock lock(touching_);
      if (!stopped_) return work();
    }
    return Status(Code::kCancelled, "the reading has stopped");
  }

  // Drops the jobs that have not begun, and has the threads end.
  void Stop();

 private:
  void Serve();

  const int most_threads_;
  std::atomic<bool> stopped_ = false;
  std::shared_mutex touching_;

  std::mutex mutex_;
  std::condition_variable queued_;
  std::condition_variable thread_ended_;
  std::deque<std::packaged_task<Status()>> jobs_;
  int num_threads_ = 0;
};

}  // namespace tfs

#endif  // TFS_CC_BASE_CREW_H_
