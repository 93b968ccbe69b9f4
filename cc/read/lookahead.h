#ifndef TFS_CC_READ_LOOKAHEAD_H_
#define TFS_CC_READ_LOOKAHEAD_H_

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "cc/base/crew.h"
#include "cc/base/range.h"

namespace tfs {

// Makes numbered items, and has a crew make the next ones as long as they are asked for in order.
// Any threads may ask for any item, any number of times: that only changes how long it takes.
template <typename Item>
class Lookahead {
 public:
  // It may be called from several threads at once, and also after the lookahead is gone.
  using Make = std::function<Status(int64_t number, Item*)>;

  struct Options {
    int64_t num_items;
    // Returns how many items the task that begins with this one makes, which is at least 1.
    std::function<int64_t(int64_t first)> items_in_task;
    size_t num_tasks;  // So many are under way, or waiting to be taken.
  };

  Lookahead(Options options, std::shared_ptr<Crew> crew, Make make)
      : options_(std::move(options)), crew_(std::move(crew)), make_(std::move(make)) {}

  Status Get(int64_t number, Item* item) {
    const bool exists = Range{0, options_.num_items}.Has(number);
    const std::optional<Task> task = exists ? Claim(number) : std::nullopt;
    if (!task) return make_(number, item);
    TFS_RETURN_IF_ERROR(task->done.get());
    Slot& slot = (*task->slots)[number - task->numbers.begin];
    *item = std::move(slot.item);
    return slot.status;
  }

 private:
  // Callers that run in parallel are out of order by less than this.
  static constexpr int64_t kSlack = 64;

  struct Slot {
    Item item;
    Status status;
  };

  struct Task {
    Range numbers;
    std::shared_ptr<std::vector<Slot>> slots;
    std::shared_future<Status> done;
  };

  struct Begun {
    Task task;
    std::vector<bool> is_claimed;
    int64_t num_unclaimed;
  };

  // Returns the task that makes this item for the caller, if there is one.
  std::optional<Task> Claim(int64_t number) {
    const std::lock_guard lock(mutex_);
    if (number == asked_.begin || std::abs(number - asked_.end) > kSlack) {
      begun_.clear();
      asked_ = {number, number};
      num_asked_ = next_ = 0;
    }
    asked_.end = std::max(asked_.end, number + 1);
    ++num_asked_;

    std::optional<Task> found;
    for (auto begun = begun_.begin(); begun != begun_.end();) {
      const Range numbers = begun->task.numbers;
      if (numbers.Has(number) && !begun->is_claimed[number - numbers.begin]) {
        begun->is_claimed[number - numbers.begin] = true;
        --begun->num_unclaimed;
        found = begun->task;
      }
      const bool is_over = begun->num_unclaimed == 0 || numbers.end + kSlack < asked_.end;
      begun = is_over ? begun_.erase(begun) : ++begun;
    }
    // A caller that skips many items, as one of several workers does, would waste the work.
    if (num_asked_ > 1 && 5 * num_asked_ >= 4 * asked_.size()) BeginTasks();
    return found;
  }

  void BeginTasks() {
    next_ = std::max(next_, asked_.end);
    while (begun_.size() < options_.num_tasks && next_ < options_.num_items) {
      const int64_t end = next_ + options_.items_in_task(next_);
      const Range numbers = {next_, std::min(end, options_.num_items)};
      auto slots = std::make_shared<std::vector<Slot>>(numbers.size());
      const auto job = [make = make_, wanted = std::weak_ptr(slots), numbers] {
        const auto own = wanted.lock();
        for (int64_t i = 0; own != nullptr && i < numbers.size(); ++i) {
          Slot& slot = (*own)[i];
          slot.status = Guarded([&] { return make(numbers.begin + i, &slot.item); });
        }
        return Status();
      };
      const Task task = {numbers, std::move(slots), crew_->Run(job, false)};
      begun_.push_back({task, std::vector<bool>(numbers.size()), numbers.size()});
      next_ = numbers.end;
    }
  }

  const Options options_;
  const std::shared_ptr<Crew> crew_;
  const Make make_;

  std::mutex mutex_;
  Range asked_ = {0, 0};  // What the latest run of calls spans.
  int64_t num_asked_ = 0;
  int64_t next_ = 0;  // The first item that no task has.
  std::deque<Begun> begun_;
};

}  // namespace tfs

#endif  // TFS_CC_READ_LOOKAHEAD_H_
