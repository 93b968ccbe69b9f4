#include "cc/base/spare_threads.h"

#include <algorithm>
#include <exception>
#include <thread>

#include "cc/base/system.h"

namespace tfs {

void SpareThreads::Run(int most, const std::function<void()>& work) {
  const int cpus = AvailableCpus();
  Job job = {work};
  std::unique_lock lock(mutex_);
  const int helpers = std::min(most, cpus - ++num_busy_);
  try {
    for (; num_threads_ < helpers; ++num_threads_) std::thread(&SpareThreads::Serve, this).detach();
    for (int i = 0; i < helpers; ++i, ++num_busy_) offers_.push_back(&job);
  } catch (const std::exception&) {
    // The system has no thread to spare, and the work needs none.
  }
  lock.unlock();
  for (int i = 0; i < helpers; ++i) offered_.notify_one();

  work();

  lock.lock();
  const auto untaken = std::remove(offers_.begin(), offers_.end(), &job);
  num_busy_ -= 1 + (offers_.end() - untaken);
  offers_.erase(untaken, offers_.end());
  finished_.wait(lock, [&job] { return job.running == 0; });
}

void SpareThreads::Serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    offered_.wait(lock, [this] { return !offers_.empty(); });
    Job& job = *offers_.front();
    offers_.pop_front();
    ++job.running;
    lock.unlock();
    job.work();
    lock.lock();
    --num_busy_;
    if (--job.running == 0) finished_.notify_all();
  }
}

}  // namespace tfs
