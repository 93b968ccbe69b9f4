#ifndef TFS_CC_EXAMPLE_PLAN_H_
#define TFS_CC_EXAMPLE_PLAN_H_

#include <cstdint>
#include <string>
#include <vector>

#include "cc/base/status.h"
#include "cc/base/text.h"
#include "cc/example/column.h"
#include "cc/example/float64.h"
#include "cc/example/list_codec.h"

namespace tfs {

inline constexpr size_t kMaxFeatures = 65536;

enum class Message { kExample, kSequenceExample };

struct Feature {
  std::string key;
  ValueType type;
  bool raw = false;
  bool is_list = false;      // A SequenceExample's feature list.
  bool has_no_kind = false;  // It has no values, and is written as a Feature with no list.
  // A record in which rounding changes its float64 values also holds them under ExactKey().
  bool exact = false;

  bool HasExactKey() const { return exact && type == ValueType::kFloat64 && !raw && !has_no_kind; }
  std::string ExactKey() const { return Concat(key, kExactSuffix); }
};

// A feature with all that can be worked out before there is data.
struct Entry {
  // An entry around one cell has a one-byte length as long as its key is no longer than this.
  static constexpr size_t kMaxCellKey = 100;
  static constexpr size_t kShortHead = 32;
  static constexpr size_t kHeadersAfterKey = 6;

  Entry(Feature from, size_t column_index);

  // The size of the map entry, without its own tag and length, around a value of `size` bytes.
  uint64_t SizeAround(uint64_t size) const {
    return FieldSize(feature.key.size()) + FieldSize(size);
  }

  Feature feature;
  size_t column;
  // It is the second entry of a float64 column, and is left out where rounding changes nothing.
  bool holds_exact_values = false;
  ListCodec codec;
  std::string key_field;
  // What precedes an empty cell: the entry's tag, length and key, and three nested headers. A
  // cell's size is added to the four lengths.
  std::string cell_head;
  // The same if it is short, and 0xFF in the place of each length.
  char short_head[kShortHead] = {};
  char short_lengths[kShortHead] = {};
};

template <typename... Parts>
Status FeatureError(const Feature& feature, const Parts&... parts) {
  return InvalidArgument("feature ", Quote(feature.key), parts...);
}

// The fixed part of a set of records. Once made, any number of threads may use it.
class Plan {
 public:
  static Status Create(std::vector<Feature> features, Message message, Plan* plan);

  Message message() const { return message_; }
  // In the order of the record: the context by key, then the feature lists by key.
  const std::vector<Entry>& entries() const { return entries_; }
  size_t num_context() const { return num_context_; }
  size_t num_columns() const { return num_columns_; }

  // Checks the columns' sizes against the number of rows. It precedes any other use of a batch.
  Status CheckSizes(const Batch& batch) const;

  // The rows from `rows.begin` on, at least one, that take about `bytes` to encode.
  Range Take(const Batch& batch, Range rows, uint64_t bytes) const;

  // Roughly what encoding the rows reads and writes. It looks at no value.
  uint64_t EstimateBytes(const Batch& batch, Range rows) const;

 private:
  Message message_ = Message::kExample;
  std::vector<Entry> entries_;
  size_t num_context_ = 0;
  size_t num_columns_ = 0;
  uint64_t key_bytes_ = 0;
};

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_PLAN_H_
