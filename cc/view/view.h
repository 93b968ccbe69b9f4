// A view is records that are made from those of others when they are read. Its shuffle, its parts
// and its decoding are those of any records, and so views stack in any order.

#ifndef TFS_CC_VIEW_VIEW_H_
#define TFS_CC_VIEW_VIEW_H_

#include <memory>
#include <vector>

#include "cc/example/record_sink.h"
#include "cc/read/records.h"

namespace tfs {

using SharedRecords = std::shared_ptr<const Records>;
using Rows = std::vector<int64_t>;

// Far more than any training reads, and small enough that no product of sizes overflows.
inline constexpr int64_t kMaxViewRows = int64_t{1} << 40;

// Lays records end to end, in frames that have no CRCs.
class Framer : public RecordSink {
 public:
  explicit Framer(Buffer* memory) : memory_(*memory) { memory_.Clear(); }

  // Adds a record of this size, and returns where its bytes go.
  char* AddRecord(size_t size);
  Status Add(const std::string_view* records, size_t count, size_t* refused) override;
  bool keeps_views() const override { return false; }

  // Adds these rows of `base`, which may repeat.
  Status Gather(const SharedRecords& base, const Rows& rows);
  // Gives the records that were added last a new order: the i-th of them goes to `numbers[i]`.
  void Reorder(const std::vector<size_t>& numbers);

  // Sets a pointer to each frame, in the order in which they were added.
  void Finish(const char** frames);

 private:
  Buffer& memory_;
  std::vector<size_t> starts_;
};

// A view makes any rows at once, so those that draw on one row of its base share its read.
class View : public Records, public std::enable_shared_from_this<View> {
 public:
  // Adds these rows, which may repeat, to the framer.
  virtual Status Make(const Rows& rows, Framer& framer) const = 0;
  virtual Weight WeighRows(const Rows& rows) const = 0;

  Weight Weigh(Range places) const override { return WeighRows(RowsIn(places)); }
  Status Read(Range places, Buffer* memory, const char** frames) const final {
    return ReadRows(RowsIn(places), memory, frames);
  }
  Status ReadRows(const Rows& rows, Buffer* memory, const char** frames) const;
  SharedRecords Placed(const Placement& placement) const final;

 protected:
  static Rows RowsIn(Range range);
};

// The weight of any rows of files or of a view, once they have been gathered.
Weight WeighGathered(const Records& base, const Rows& rows);

// What to take for `restart_bytes` in a view, one of whose bytes stands for 1 / `scale` of `base`.
uint64_t ScaledRestartBytes(const Records& base, double scale);

}  // namespace tfs

#endif  // TFS_CC_VIEW_VIEW_H_
