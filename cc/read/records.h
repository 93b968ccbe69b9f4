#ifndef TFS_CC_READ_RECORDS_H_
#define TFS_CC_READ_RECORDS_H_

#include <cstdint>
#include <memory>

#include "cc/base/bytes.h"
#include "cc/base/range.h"
#include "cc/base/status.h"
#include "cc/frame/weight.h"

namespace tfs {

struct Placement;

// Numbered records, which a pass can read in any order: those of files, or those of a view.
//
// There are two ways to number them. A "row" counts in the written order, and a "place" in the
// order of the bytes. They differ only where records were dealt to shards in turn.
class Records {
 public:
  virtual ~Records() = default;

  int64_t size() const { return size_; }
  // The mean, frame included. An order follows from it, but memory must go by Weigh().
  uint64_t record_bytes() const { return record_bytes_; }
  // The usual distance between the places where reading can begin, or 0 if it can anywhere.
  uint64_t restart_bytes() const { return restart_bytes_; }
  // Whether any of the files is, so that reads should be few, large and early.
  bool is_remote() const { return is_remote_; }
  // The most files across which consecutive rows lie.
  int64_t widest_deal() const { return widest_deal_; }
  // Whether the frames that Read() gives have CRCs, which are then still to be checked.
  bool has_crcs() const { return has_crcs_; }

  // If the rows are crops of longer ones: their bytes, for each byte that they are cut from.
  // Otherwise 0.
  double crop_growth() const { return crop_growth_; }
  // Whether a shuffled epoch chooses the rows that are repeated once more than the others.
  bool repeats_vary() const { return repeats_vary_; }
  // The row that such an epoch, which has this key, reads for this one.
  virtual int64_t StandIn(int64_t row, uint64_t /*key*/) const { return row; }
  // Returns the records as a shuffle has placed them. Only a view has crops or repeats, so files
  // are never asked.
  virtual std::shared_ptr<const Records> Placed(const Placement&) const { return nullptr; }

  virtual int64_t PlaceOf(int64_t row) const { return row; }
  virtual int64_t RowOf(int64_t place) const { return place; }

  // Consecutive rows that lie in one file, or in one group of dealt files.
  struct Run {
    Range rows;
    int64_t width;  // The next row in the same file comes this many rows later.
  };
  // The longest such run that begins where `rows` does.
  virtual Run FirstRun(Range rows) const { return {rows, 1}; }

  // A third way to count, for a shuffle: `tile` records of one dealt file, then of the next, and so
  // on in turn. Blocks of that size then lie in one file each, yet follow the written order.
  // Returns the places of the longest consecutive run that begins where `positions` does.
  virtual Range FirstPlaces(Range positions, int64_t /*tile*/) const {
    return {positions.begin, std::min(positions.end, size_)};
  }

  // How far one Read() that begins at this place can go.
  virtual int64_t EndOfRead(int64_t /*place*/) const { return size_; }

  // Finds the size of some records without reading them.
  virtual Weight Weigh(Range places) const = 0;
  // Starts in the background what Weigh() would have to wait for.
  virtual void Foresee(Range /*places*/) const {}

  // Reads records into `memory`, and sets a pointer to the frame of each. The frames have
  // kReadSlack bytes after them.
  virtual Status Read(Range places, Buffer* memory, const char** frames) const = 0;

  // Returns an error about a record, with the name of its file and its number there.
  virtual Status Blame(int64_t place, const Status& status) const = 0;

 protected:
  int64_t size_ = 0;
  uint64_t record_bytes_ = 0;
  uint64_t restart_bytes_ = 0;
  int64_t widest_deal_ = 1;
  double crop_growth_ = 0;
  bool repeats_vary_ = false;
  bool is_remote_ = false;
  bool has_crcs_ = false;
};

// Calls `visit(places, first_row, step)` for each run of consecutive places that `rows` have.
template <typename Visit>
void ForEachFileRun(const Records& set, Range rows, Visit visit) {
  if (set.widest_deal() == 1) return visit(rows, rows.begin, 1);
  while (rows.size() > 0) {
    const auto [run, width] = set.FirstRun(rows);
    for (int64_t head = run.begin; head < std::min(run.begin + width, run.end); ++head) {
      const int64_t place = set.PlaceOf(head);
      visit(Range{place, place + (run.end - head + width - 1) / width}, head, width);
    }
    rows.begin = run.end;
  }
}

}  // namespace tfs

#endif  // TFS_CC_READ_RECORDS_H_
