#include "cc/base/background.h"

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "cc/base/system.h"

namespace tfs {
namespace {

constexpr size_t kMaxThreads = 16;

// Never destroyed, and its threads never end. Nobody can then be left waiting for one of them
// while it waits for the Python interpreter.
struct Pool {
  void Serve() {
    // Otherwise it would bear the name of whichever thread has started it.
    NameThisThread("tfs_background");
    std::unique_lock lock(mutex);
    while (true) {
      ++idle;
      offered.wait(lock, [this] { return !queue.empty(); });
      --idle;
      std::function<void()> work = std::move(queue.front());
      queue.pop_front();
      lock.unlock();
      work();
      work = nullptr;
      lock.lock();
    }
  }

  const pid_t process = getpid();
  std::mutex mutex;
  std::condition_variable offered;
  std::deque<std::function<void()>> queue;
  size_t threads = 0;
  size_t idle = 0;
};

// A forked child has none of the threads, and may find the mutex locked, so it starts over.
Pool& ThePool() {
  static std::atomic<Pool*> current;
  Pool* pool = current;
  if (pool != nullptr && pool->process == getpid()) return *pool;
  Pool* const fresh = new Pool;
  if (current.compare_exchange_strong(pool, fresh)) return *fresh;
  delete fresh;
  return *pool;
}

}  // namespace

void OfferToBackground(std::function<void()> work) noexcept {
  try {
    Pool& pool = ThePool();
    const std::lock_guard lock(pool.mutex);
    if (pool.idle <= pool.queue.size() && pool.threads < kMaxThreads) {
      std::thread(&Pool::Serve, &pool).detach();
      ++pool.threads;
    }
    pool.queue.push_back(std::move(work));
    pool.offered.notify_one();
  } catch (const std::exception&) {
    // The system has no thread to spare, and the work needs none.
  }
}

}  // namespace tfs
