// The rows of a base from which a view cuts its segments.

#ifndef TFS_CC_VIEW_BASE_ROWS_H_
#define TFS_CC_VIEW_BASE_ROWS_H_

#include <array>
#include <list>
#include <mutex>

#include "cc/read/pass.h"
#include "cc/view/splicer.h"

namespace tfs {

// Keeps what it finds in each record that it is given.
class FindingSink : public RecordSink {
 public:
  explicit FindingSink(const Recipe& recipe)
      : finder_(recipe.cut, recipe.kept), num_keys_(recipe.cut.size()) {}

  void Start(size_t count) {
    finder_.Clear();
    lists_.resize(count * num_keys_);
    kept_.resize(count);
    next_ = 0;
  }

  Status Add(const std::string_view* records, size_t count, size_t* refused) override {
    for (*refused = 0; *refused < count; ++*refused, ++next_) {
      TFS_RETURN_IF_ERROR(
          finder_.Find(records[*refused], &lists_[next_ * num_keys_], kept_[next_].data()));
    }
    return {};
  }
  bool keeps_views() const override { return true; }

  void MarkLists() {
    for (StoredList& list : lists_) list.Mark();
  }
  // Takes what `other` has found in its one record. It must be kept alive.
  void Borrow(const FindingSink& other) {
    std::copy_n(other.lists_.begin(), num_keys_, lists_.begin() + next_ * num_keys_);
    kept_[next_++] = other.kept_[0];
  }

  FoundSegment With(const Segment& segment, size_t record) {
    return {segment, &lists_[record * num_keys_], kept_[record].data()};
  }

 private:
  ListFinder finder_;
  const size_t num_keys_;
  std::vector<StoredList> lists_;
  std::vector<std::array<std::string, 2>> kept_;
  size_t next_ = 0;
};

// The long rows that were used last. Each takes many reads of the view to use up, and reading it
// anew for each would take a time that grows with the square of its length.
class LongRows {
 public:
  struct Row {
    Row(const SharedRecords& base, const Recipe& recipe) : pass(base, {}, false), found(recipe) {}

    int64_t number = 0;
    double bytes = 0;
    Pass pass;
    HeldWindows held;
    FindingSink found;
  };

  // Both must outlive it.
  LongRows(const SharedRecords& base, const Recipe& recipe) : base_(base), recipe_(recipe) {}

  // Safe from any number of threads, and in a forked child.
  Status Get(int64_t number, double bytes, std::shared_ptr<const Row>* row);

 private:
  const SharedRecords& base_;
  const Recipe& recipe_;
  std::mutex mutex_;
  std::list<std::shared_ptr<const Row>> rows_;  // The latest comes first.
};

}  // namespace tfs

#endif  // TFS_CC_VIEW_BASE_ROWS_H_
