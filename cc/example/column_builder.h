#ifndef TFS_CC_EXAMPLE_COLUMN_BUILDER_H_
#define TFS_CC_EXAMPLE_COLUMN_BUILDER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "cc/compress/inflate_value.h"
#include "cc/example/packing.h"
#include "cc/example/plan.h"
#include "cc/example/tensor_proto.h"
#include "cc/example/varint_reader.h"

namespace tfs {

// Reads the length of a field whose tag precedes `in`. Returns where its content begins, or null
// if that does not end by `end`.
inline const char* ReadDelimited(const char* in, const char* end, size_t* size) {
  uint64_t length = Load<uint8_t>(in);
  in = __builtin_expect(length < 0x80, true) ? in + 1 : ReadVarint(in, &length);
  *size = length;
  return in != nullptr && in <= end && length <= static_cast<uint64_t>(end - in) ? in : nullptr;
}

// A column to be decoded.
struct Request {
  static constexpr int64_t kAnySize = -1;

  Feature feature;
  // How many values each row holds. A feature list always has kAnySize.
  int64_t size = kAnySize;
  // Whether a row may lack it. Where any size will do, a row that may not lack it is taken as
  // empty.
  bool optional = false;
  // Packed numbers have `feature.raw`. The sizes above count values, and not items.
  Packing packing = {};

  bool has_steps() const { return feature.is_list || packing.items_are_steps; }
  // Whether the values go straight into memory that the caller provides beforehand.
  bool is_direct() const { return size != kAnySize && feature.type != ValueType::kString; }
};

// Turns the Feature messages under one key back into a column. It is the inverse of ListCodec.
class ColumnBuilder {
 public:
  explicit ColumnBuilder(Request request);

  const Request& request() const { return request_; }
  const ListCodec& codec() const { return codec_; }

  // Gives a packed column the one that has its items' shapes.
  void set_shapes(ColumnBuilder* shapes) { shapes_ = shapes; }
  // Whether it fills that column itself.
  bool makes_shapes() const { return shapes_ && request_.packing.codec == Packing::kTensor; }

  // `direct` has room for all the rows' values, if the request is direct.
  void Start(int64_t num_rows, char* direct);

  // Both give a row its content, and may be called again for the same row to replace that. They
  // return false if it is not in the plain form or does not fit. problem() tells the latter.
  bool Add(int64_t row, std::string_view message);
  bool AddMissing(int64_t row);
  // It stands for Add() in a packed column. Shapes that are read from a key must be there already.
  bool AddPacked(int64_t row, std::string_view message);
  // Replaces the rounded values of a row that has its content with those in the message under the
  // exact key. It returns false as Add() does.
  bool AddExact(int64_t row, std::string_view message);
  // Forgets whatever has been added to a row, which is the last so far.
  void Rewind(int64_t row);
  const std::string& problem() const { return problem_; }

  // Whether an integer is within the type's range.
  bool Fits(uint64_t value) const { return value - lowest_ <= range_; }
  // Where row 0 goes, if the size is fixed. The strings are std::string_view.
  char* fixed_values() const { return fixed_values_; }

  // The results. Strings point into the records.
  const char* values() const { return fixed_values_ ? fixed_values_ : values_.view().data(); }
  int64_t num_values() const;
  const std::vector<int64_t>& row_offsets() const { return row_offsets_; }
  const std::vector<int64_t>& step_offsets() const { return step_offsets_; }
  const std::vector<uint8_t>& present() const { return present_; }

 private:
  bool AddSteps(std::string_view feature_list);
  bool AddFeature(std::string_view feature, int64_t row, int64_t* count);
  bool AddStrings(std::string_view list, int64_t row, int64_t* count);
  bool AddRaw(std::string_view bytes, int64_t row, int64_t* count);
  bool AddItems(std::string_view list, int64_t row, int64_t* count);
  bool AddArray(std::string_view bytes, int64_t row, int64_t* count);
  bool AddTensor(std::string_view message, int64_t row, int64_t* count);
  bool NextItemSize(int64_t row, int64_t* size);
  bool CheckShape(const std::vector<int64_t>& dims);
  bool CountFilled(const std::vector<int64_t>& dims, int64_t num_filled);
  void EndShapes(int64_t row);
  void CleanBools(char* values, size_t count) const;
  bool AddFloats(std::string_view packed, int64_t row, int64_t* count);
  bool AddIntegers(std::string_view packed, int64_t row, int64_t* count);
  bool CheckRange(std::string_view floats, uint32_t overflow);
  bool AddExactSteps(int64_t row, std::string_view feature_list);
  bool ReplaceRounded(std::string_view feature, Range values, bool may_be_empty);
  char* Room(int64_t row, int64_t first, int64_t count);
  template <typename... Parts>
  [[gnu::cold]] bool Misfit(const Parts&... parts) {
    problem_ = Concat("feature ", Quote(request_.feature.key), " ", parts...);
    return false;
  }
  template <typename... Parts>
  bool ExactMisfit(const Parts&... parts);

  const Request request_;
  const ListCodec codec_;
  const size_t width_;
  const decltype(VarintReader::read) read_varints_;
  uint64_t lowest_ = 0;
  uint64_t range_ = UINT64_MAX;

  int64_t num_rows_ = 0;
  char* fixed_values_ = nullptr;
  Buffer values_;
  std::vector<int64_t> row_offsets_;
  std::vector<int64_t> step_offsets_;
  std::vector<uint8_t> present_;
  std::string problem_;

  // The rest serves only packed columns.
  int64_t item_size_ = 1;  // The product of an item's known dimensions.
  bool item_is_fixed_ = true;
  ColumnBuilder* shapes_ = nullptr;
  int64_t next_dim_ = 0;  // Among the values of `shapes_`.
  int64_t filled_bytes_ = 0;
  std::vector<int64_t> item_dims_;
  TensorProto tensor_;
  ValueInflater inflater_;
};

// Returns where `count` values go that follow the row's `first` ones, or null if they are too many.
inline char* ColumnBuilder::Room(int64_t row, int64_t first, int64_t count) {
  if (request_.size != Request::kAnySize) {
    return first + count > request_.size ? nullptr
                                         : fixed_values_ + (row * request_.size + first) * width_;
  }
  char* const out = values_.Reserve(count * width_);
  values_.Extend(count * width_);
  return out;
}

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_COLUMN_BUILDER_H_
