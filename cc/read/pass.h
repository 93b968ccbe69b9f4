#ifndef TFS_CC_READ_PASS_H_
#define TFS_CC_READ_PASS_H_

#include <cstdint>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "cc/read/window.h"

namespace tfs {

// Keeps alive the memory that a sink's views point into. It must not outlive the pass.
using HeldWindows = std::vector<std::shared_ptr<const Window>>;

// What one worker reads of an epoch. Any number of threads may ask for any turns, and the result
// does not depend on what was asked before. It has no threads of its own: it only keeps the
// windows that its callers are in the middle of, and those of remote files that come next.
class Pass {
 public:
  // With `reads_ahead`, each call also loads its share of the next window. A trainer then never
  // waits for a whole window at once. Remote windows are loaded ahead in the background instead.
  Pass(std::shared_ptr<const Records> set, const OrderOptions& options, bool reads_ahead);

  int64_t size() const { return order_.size(); }
  const Order& order() const { return order_; }

  // Gives the sink the records at these turns, which lie below size().
  Status Read(Range turns, RecordSink& sink, HeldWindows* held);
  // Gives the sink any rows of the set.
  Status ReadRows(const int64_t* rows, size_t count, RecordSink& sink, HeldWindows* held);

 private:
  struct Entry {
    Range turns;
    std::shared_ptr<Window> window;
    int64_t unread;
  };

  // Fresh memory costs a page fault for every 4 KiB, so windows are used again. One that a
  // background thread holds may come back after the pass is gone.
  struct Spares {
    std::mutex mutex;
    std::vector<std::unique_ptr<Window>> windows;
  };

  std::shared_ptr<Window> NewWindow(Selection selection);
  std::list<Entry>::iterator Find(int64_t turn);
  std::list<Entry>::iterator Add(int64_t turn);
  Entry Acquire(Range turns);

  const std::shared_ptr<const Records> set_;
  const Order order_;
  const uint64_t window_bytes_;
  const bool reads_ahead_;
  const int64_t windows_ahead_;  // How many are loaded in the background.
  const std::shared_ptr<Spares> spares_ = std::make_shared<Spares>();

  std::mutex mutex_;
  std::list<Entry> entries_;  // The oldest comes first.
  int64_t begun_end_ = 0;     // The windows before this turn are loading, or have been read.
};

}  // namespace tfs

#endif  // TFS_CC_READ_PASS_H_
