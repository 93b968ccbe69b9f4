#ifndef TFS_CC_WRITE_SOURCE_H_
#define TFS_CC_WRITE_SOURCE_H_

#include <string_view>
#include <vector>

#include "cc/base/bytes.h"
#include "cc/base/status.h"
#include "cc/example/plan.h"

namespace tfs {

// A batch of records that can be framed in pieces, by several threads at once.
class RecordSource {
 public:
  struct Piece {
    Range rows;
    uint64_t bytes;  // An estimate.
  };

  virtual ~RecordSource() = default;
  virtual int64_t num_rows() const = 0;
  // The rows from `begin` on, at least one, that make about `bytes`.
  virtual Piece Take(int64_t begin, uint64_t bytes) const = 0;
  // Appends the rows as finished frames.
  virtual Status Frame(Range rows, Buffer* out) const = 0;
};

// Records that are ready.
class StringSource : public RecordSource {
 public:
  explicit StringSource(std::vector<std::string_view> records) : records_(std::move(records)) {}

  int64_t num_rows() const override { return records_.size(); }
  Piece Take(int64_t begin, uint64_t bytes) const override;
  Status Frame(Range rows, Buffer* out) const override;

 private:
  const std::vector<std::string_view> records_;
};

// Columns, which are encoded straight into their frames. The batch has passed Plan::CheckSizes().
class ExampleSource : public RecordSource {
 public:
  ExampleSource(const Plan& plan, const Batch& batch) : plan_(plan), batch_(batch) {}

  int64_t num_rows() const override { return batch_.num_rows; }
  Piece Take(int64_t begin, uint64_t bytes) const override;
  Status Frame(Range rows, Buffer* out) const override;

 private:
  const Plan& plan_;
  const Batch& batch_;
};

}  // namespace tfs

#endif  // TFS_CC_WRITE_SOURCE_H_
