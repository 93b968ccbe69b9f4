#include "cc/write/pipeline.h"

#include <algorithm>
#include <system_error>

namespace tfs {
namespace {

// Very large records narrow the window.
constexpr size_t kMaxStartedBytes = 64 << 20;

}  // namespace

Pipeline::Pipeline(int num_threads) : num_threads_(num_threads), window_(2 * num_threads + 2) {}

Pipeline::~Pipeline() {
  Fail(Status(Code::kCancelled, "the writer is closed"));
  for (std::thread& thread : threads_) thread.join();
}

void Pipeline::Add(Stage stage, std::unique_ptr<Task> task, size_t bytes) {
  const Lock lock(mutex_);
  queues_[stage].slots.push_back({std::move(task), bytes, false, {}});
  StartThreads();
  changed_.notify_one();
}

// One for each task, so that a small output starts few.
void Pipeline::StartThreads() {
  if (threads_.size() + 1 >= num_threads_ || !error_.ok()) return;
  try {
    threads_.emplace_back([this] {
      Lock lock(mutex_);
      while (error_.ok()) {
        if (!Step(lock, kFrame)) changed_.wait(lock);
      }
    });
  } catch (const std::system_error&) {
    // The threads that wait do the work instead.
  }
}

Status Pipeline::WaitForRoom(Stage stage) {
  return HelpUntil(stage, [this](const Queue& queue) { return queue.slots.size() < window_; });
}

Status Pipeline::WaitForWork(Stage stage) {
  const Status status = HelpUntil(stage, [](const Queue& queue) {
    return queue.started == queue.slots.size() && queue.working == 0 && !queue.doomed;
  });
  Lock lock(mutex_);
  changed_.wait(lock, [&] { return status.ok() || queues_[stage].working == 0; });
  return status;
}

Status Pipeline::WaitForCommits(Stage stage) {
  return HelpUntil(stage, [](const Queue& queue) { return queue.slots.empty(); });
}

Status Pipeline::HelpUntil(Stage stage, const std::function<bool(const Queue&)>& done) {
  Lock lock(mutex_);
  while (error_.ok() && !done(queues_[stage])) {
    if (!Step(lock, stage)) changed_.wait(lock);
  }
  return error_;
}

// Later stages and commits go first, since they free memory.
bool Pipeline::Step(Lock& lock, Stage first_stage) {
  for (int stage = kNumStages - 1; stage >= first_stage; --stage) {
    Queue& queue = queues_[stage];
    if (!queue.committing && queue.started > 0 && queue.slots.front().worked) {
      Commit(lock, queue);
    } else if (queue.started < std::min(queue.slots.size(), window_) &&
               queue.started_bytes < kMaxStartedBytes) {
      Work(lock, queue);
    } else {
      continue;
    }
    changed_.notify_all();
    return true;
  }
  return false;
}

void Pipeline::Work(Lock& lock, Queue& queue) {
  Slot& slot = queue.slots[queue.started++];
  queue.started_bytes += slot.bytes;
  ++queue.working;
  lock.unlock();
  Status status = Guarded([&] { return slot.task->Work(); });
  lock.lock();
  --queue.working;
  queue.doomed |= !status.ok();
  slot.status = std::move(status);
  slot.worked = true;
}

void Pipeline::Commit(Lock& lock, Queue& queue) {
  Slot& slot = queue.slots.front();
  queue.committing = true;
  lock.unlock();
  const Status status =
      slot.status.ok() ? Guarded([&] { return slot.task->Commit(); }) : slot.status;
  slot.task.reset();
  lock.lock();
  queue.committing = false;
  queue.started_bytes -= slot.bytes;
  --queue.started;
  queue.slots.pop_front();
  if (error_.ok()) error_ = status;
}

void Pipeline::Fail(const Status& error) {
  Lock lock(mutex_);
  if (error_.ok()) error_ = error;
  changed_.notify_all();
  changed_.wait(lock, [this] {
    return std::none_of(std::begin(queues_), std::end(queues_),
                        [](const Queue& queue) { return queue.working > 0 || queue.committing; });
  });
}

Status Pipeline::status() {
  const Lock lock(mutex_);
  return error_;
}

}  // namespace tfs
