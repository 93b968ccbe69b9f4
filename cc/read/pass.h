#ifndef TFS_CC_READ_PASS_H_
#define TFS_CC_READ_PASS_H_

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "cc/read/window.h"

namespace tfs {

// Keeps alive the memory that a sink's views point into. It must not outlive the pass.
using HeldWindows = std::vector<std::shared_ptr<const Window>>;

// What one worker reads of an epoch. Any number of threads may ask for any turns, and the result
// does not depend on what was asked before. It has no threads of its own: it only keeps the
// windows that its callers are in the middle of, and those of remote files that come next.
//
// The order cuts its windows by the mean record. Each is weighed before it is read, and one that is
// far heavier than planned is read in parts. The records come in the same order either way.
class Pass {
 public:
  // With `reads_ahead`, each call also loads its share of the next window. A trainer then never
  // waits for a whole window at once. Remote windows are loaded ahead in the background instead.
  Pass(std::shared_ptr<const Records> set, const OrderOptions& options, bool reads_ahead);

  int64_t size() const { return order_.size(); }
  const Order& order() const { return order_; }

  // Returns how many of these turns, from the first on, have about `bytes` of records. There must
  // be one, and it always counts.
  int64_t CountFitting(Range turns, double bytes);

  // Gives the sink the records at these turns, which lie below size().
  Status Read(Range turns, RecordSink& sink, HeldWindows* held);
  // Gives the sink any rows of the set. The pass must not be shuffled.
  Status ReadRows(const int64_t* rows, size_t count, RecordSink& sink, HeldWindows* held);

 private:
  struct Part {
    Range turns;
    Weight weight;
  };

  // How one window of the order is read.
  struct Plan {
    Range turns;
    std::vector<Part> parts;
    std::optional<Selection> whole;  // If there is one part.
    std::vector<int64_t> rows;       // Otherwise, the row of each turn.

    const Part& PartAt(int64_t turn) const;
  };

  struct Entry {
    Range turns;
    double bytes;
    // A part of a mixed window is large, so nothing is loaded beside it, and it is not used again.
    bool is_outsize;
    std::shared_ptr<Window> window;
    int64_t unread;
  };

  // Fresh memory costs a page fault for every 4 KiB, so windows are used again. One that a
  // background thread holds may come back after the pass is gone.
  struct Spares {
    std::mutex mutex;
    std::vector<std::unique_ptr<Window>> windows;
    uint64_t bytes = 0;
  };

  Plan& PlanAt(int64_t turn);
  std::shared_ptr<Window> NewWindow(Selection selection, const Weight& weight, bool is_outsize);
  std::list<Entry>::iterator Find(int64_t turn);
  std::list<Entry>::iterator Add(int64_t turn);
  void BeginAhead(int64_t turn);
  Entry Acquire(Range turns);

  const std::shared_ptr<const Records> given_;
  const Order order_;
  const std::shared_ptr<const Records> set_;  // As the order has placed it.
  const uint64_t window_bytes_;
  const uint64_t heavy_bytes_;  // A window of more is read in parts.
  const bool reads_ahead_;
  const int64_t windows_ahead_;  // How many are loaded in the background.
  const std::shared_ptr<Spares> spares_ = std::make_shared<Spares>();

  std::mutex mutex_;
  std::map<int64_t, Plan> plans_;  // By the end of their turns.
  std::list<Entry> entries_;       // The oldest comes first.
  int64_t begun_end_ = 0;          // The windows before this turn are loading, or have been read.
};

}  // namespace tfs

#endif  // TFS_CC_READ_PASS_H_
