#ifndef TFS_CC_BASE_HANDLES_H_
#define TFS_CC_BASE_HANDLES_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <random>
#include <unordered_map>
#include <utility>

namespace tfs {

// Gives objects numbers by which a graph can name them, since TensorFlow's C API has no stable
// resources. The numbers are random, so a graph that another process saved finds nothing here.
template <typename T>
class Handles {
 public:
  int64_t Add(std::shared_ptr<T> object) {
    std::random_device random;
    const int64_t handle = std::uniform_int_distribution<int64_t>(1)(random);
    const std::lock_guard lock(mutex_);
    objects_[handle] = std::move(object);
    return handle;
  }

  // Returns null if there is no such object.
  std::shared_ptr<T> Find(int64_t handle) {
    const std::lock_guard lock(mutex_);
    const auto found = objects_.find(handle);
    return found == objects_.end() ? nullptr : found->second;
  }

  void Remove(int64_t handle) {
    const std::lock_guard lock(mutex_);
    objects_.erase(handle);
  }

 private:
  std::mutex mutex_;
  std::unordered_map<int64_t, std::shared_ptr<T>> objects_;
};

}  // namespace tfs

#endif  // TFS_CC_BASE_HANDLES_H_
