#ifndef TFS_CC_READ_WINDOW_H_
#define TFS_CC_READ_WINDOW_H_

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "cc/example/record_sink.h"
#include "cc/read/order.h"

namespace tfs {

// The records of one selection, in memory. All the threads that need it load it together.
class Window {
 public:
  explicit Window(std::shared_ptr<const Records> set) : owned_set_(std::move(set)) {}

  // Starts over, and keeps its memory. No other thread may be using it.
  void Reset(Selection selection, const Weight& weight);

  int64_t size() const { return size_; }
  // The memory that it has taken. No other thread may be using it.
  uint64_t capacity() const;

  // Has background threads load it, for as long as anyone else holds it.
  static void LoadInBackground(const std::shared_ptr<Window>& window);
  // Works on loading until `fraction` of that has been started by some thread.
  void LoadAhead(double fraction);
  // Returns when all of it has been loaded. Damage is an error only once Give() comes to it.
  Status Load();

  // Checks these records, and passes them on. It follows Load(), and its errors name the record.
  Status Give(Range records, RecordSink& sink);

 private:
  // Consecutive records that are read at once.
  struct Piece {
    Range places;
    size_t first_slot;  // In `frames_`.
  };

  // A second try at some of the records of a damaged piece.
  struct Retry {
    Buffer memory;
    std::vector<const char*> frames;
    Status status;
  };

  // Returns false if all the tasks below `limit` have been started.
  bool RunNextTask(size_t limit);
  Status RunTask(size_t task);
  size_t SlotOf(int64_t record) const { return picks_.empty() ? record : picks_[record]; }
  const Piece& PieceOf(size_t slot) const;
  Status ReadBesideDamage(size_t slot, const char** frame);
  Status Blame(int64_t record, const Status& status) const;

  const std::shared_ptr<const Records> owned_set_;
  const Records& set_ = *owned_set_;
  int64_t size_ = 0;
  uint64_t record_bytes_ = 0;  // The mean of its own records, or of the set if that is more.
  std::vector<Piece> pieces_;
  std::vector<Buffer> memory_;       // One for each piece.
  std::vector<const char*> frames_;  // Those of a damaged piece are null.
  std::vector<uint32_t> picks_;
  decltype(Selection::draw_picks) draw_picks_;

  // Task 0 draws the picks, and each of the others reads a piece.
  std::atomic<size_t> next_task_ = 0;
  std::mutex mutex_;
  std::condition_variable loaded_;
  size_t unfinished_tasks_ = 0;
  size_t failed_task_ = 0;  // The earliest error wins, so that it does not depend on timing.
  Status error_;
  std::map<std::pair<int64_t, int64_t>, Retry> retries_;  // By the ends of their places.
};

}  // namespace tfs

#endif  // TFS_CC_READ_WINDOW_H_
