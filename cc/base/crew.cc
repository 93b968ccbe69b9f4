#include "cc/base/crew.h"

#include <chrono>
#include <system_error>
#include <thread>

#include "cc/base/system.h"

namespace tfs {
namespace {

// Any job on a local disk ends within this.
constexpr std::chrono::milliseconds kPatience(200);
constexpr std::chrono::seconds kLongestIdle(2);

}  // namespace

std::future<Status> Crew::Run(std::function<Status()> job, bool is_urgent) {
  std::packaged_task<Status()> task([job = std::move(job)] { return Guarded(job); });
  std::future<Status> result = task.get_future();
  std::unique_lock lock(mutex_);
  if (num_threads_ < most_threads_) {
    try {
      std::thread([crew = shared_from_this()] { crew->Serve(); }).detach();
      ++num_threads_;
    } catch (const std::system_error&) {
      // The threads that there are will do, or else the caller's own.
    }
  }
  if (num_threads_ == 0) {
    lock.unlock();
    task();
    return result;
  }
  jobs_.insert(is_urgent ? jobs_.begin() : jobs_.end(), std::move(task));
  lock.unlock();
  queued_.notify_one();
  return result;
}

void Crew::Serve() {
  NameThisThread("tfs_reader");
  std::unique_lock lock(mutex_);
  while (true) {
    queued_.wait_for(lock, kLongestIdle, [this] { return stopped_ || !jobs_.empty(); });
    if (stopped_ || jobs_.empty()) break;
    std::packaged_task<Status()> task = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    task();
    task = {};
    lock.lock();
  }
  --num_threads_;
  thread_ended_.notify_all();
}

void Crew::Stop() {
  if (stopped_.exchange(true)) return;
  // Whoever is touching the caller's memory now is the last to do so.
  touching_.lock();
  touching_.unlock();
  std::unique_lock lock(mutex_);
  jobs_.clear();
  queued_.notify_all();
  thread_ended_.wait_for(lock, kPatience, [this] { return num_threads_ == 0; });
}

}  // namespace tfs
