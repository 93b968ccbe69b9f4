#ifndef TFS_CC_WRITE_PIPELINE_H_
#define TFS_CC_WRITE_PIPELINE_H_

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "cc/base/status.h"

namespace tfs {

// Works on tasks in parallel, and commits each stage's tasks in order, one at a time. A thread
// that waits for the pipeline works for it, so the caller counts as one of its threads.
//
// The first error stops everything, and every later call returns it.
class Pipeline {
 public:
  // A commit may add tasks to a later stage, and wait for that stage.
  enum Stage { kFrame, kDeflate, kNumStages };

  class Task {
   public:
    virtual ~Task() = default;
    virtual Status Work() = 0;
    virtual Status Commit() = 0;
  };

  explicit Pipeline(int num_threads);
  ~Pipeline();

  // Never waits. `bytes` is the memory that the task holds between its work and its commit.
  void Add(Stage stage, std::unique_ptr<Task> task, size_t bytes);

  // Each waits until: the stage has room for one more task; all its tasks have done their work;
  // all have been committed. Even after an error, WaitForWork() outlasts all work in progress.
  Status WaitForRoom(Stage stage);
  Status WaitForWork(Stage stage);
  Status WaitForCommits(Stage stage);

  // Stops with `error`, unless there already is one, and waits for the steps in progress.
  // Not to be called from a task.
  void Fail(const Status& error);
  Status status();

 private:
  struct Slot {
    std::unique_ptr<Task> task;
    size_t bytes;
    bool worked = false;
    Status status;
  };

  struct Queue {
    std::deque<Slot> slots;  // In order. The first `started` of them have begun their work.
    size_t started = 0;
    size_t started_bytes = 0;
    size_t working = 0;
    bool committing = false;
    bool doomed = false;  // Some work has failed, and will be reported in its turn.
  };

  using Lock = std::unique_lock<std::mutex>;

  Status HelpUntil(Stage stage, const std::function<bool(const Queue&)>& done);
  bool Step(Lock& lock, Stage first_stage);
  void Work(Lock& lock, Queue& queue);
  void Commit(Lock& lock, Queue& queue);
  void StartThreads();

  const size_t num_threads_;
  const size_t window_;  // The most tasks of a stage that hold memory at once.
  std::mutex mutex_;
  std::condition_variable changed_;
  Queue queues_[kNumStages];
  Status error_;
  std::vector<std::thread> threads_;
};

}  // namespace tfs

#endif  // TFS_CC_WRITE_PIPELINE_H_
