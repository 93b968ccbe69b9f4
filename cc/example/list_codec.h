#ifndef TFS_CC_EXAMPLE_LIST_CODEC_H_
#define TFS_CC_EXAMPLE_LIST_CODEC_H_

#include <cstdint>

#include "cc/example/column.h"
#include "cc/example/varint.h"

namespace tfs {

// The size of a length-delimited field that holds `size` bytes.
inline uint64_t FieldSize(uint64_t size) { return 1 + LengthSize(size) + size; }

inline char* WriteFieldHeader(char tag, uint64_t size, char* out) {
  *out = tag;
  return WriteLength(size, out + 1);
}

// The tags of length-delimited fields. No other kind of field is ever written.
inline constexpr char kField1 = 0x0A;
inline constexpr char kField2 = 0x12;
inline constexpr char kField3 = 0x1A;

// Integers that have grown since they were measured are noticed after at most this many.
inline constexpr int64_t kVarintsInAStep = 1024;
inline constexpr size_t kWriteSlack = 10 * kVarintsInAStep + kVarintSlack;

// Turns a run of one column's values into a Feature message.
//
// A run's "payload" is its packed numbers, its raw bytes, or its strings with their headers.
class ListCodec {
 public:
  ListCodec(ValueType type, bool raw, bool has_no_kind = false);

  // False for a type that has no such encoding.
  bool valid() const { return value_width_ != 0; }
  // The bytes that one value takes in a column.
  int64_t value_width() const { return value_width_; }
  bool is_string() const { return form_ == Form::kStrings; }
  bool has_varints() const { return form_ == Form::kVarints; }
  bool narrows_float64() const { return form_ == Form::kFloats && type_ == ValueType::kFloat64; }

  // The tag of the Feature's BytesList, FloatList or Int64List.
  char kind_tag() const {
    return form_ == Form::kVarints ? kField3 : form_ == Form::kFloats ? kField2 : kField1;
  }

  // Exact up to kMaxRecordBytes, and above it for any run that is larger.
  uint64_t PayloadSize(const Column& column, Range values) const;

  uint64_t FeatureSize(uint64_t payload_size) const {
    return form_ == Form::kNoKind ? 0 : FieldSize(ListSize(payload_size));
  }

  // Needs room for FeatureSize() + kWriteSlack. Returns null if the payload is of another size.
  char* WriteFeature(const Column& column, Range values, uint64_t payload_size, char* out) const;

  // What comes before the payload in the Feature.
  char* WriteHeaders(uint64_t payload_size, char* out) const {
    out = WriteFieldHeader(kind_tag(), ListSize(payload_size), out);
    return WrapsPayload(payload_size) ? WriteFieldHeader(kField1, payload_size, out) : out;
  }

  // Writes the payload of integers. Needs room for ten bytes each, and kVarintSlack.
  char* WriteVarints(const Column& column, Range values, char* out) const {
    return varints_->write(NumberAt(column, values.begin), values.size(), out);
  }

  // Encodes each value on its own. Returns false if one does not fit a cell.
  bool ToCells(const Column& column, Range values, Cell* cells) const;

 private:
  enum class Form { kVarints, kFloats, kStrings, kRaw, kNoKind };

  // An empty list of numbers has no field at all, but empty raw data is still one value.
  bool WrapsPayload(uint64_t payload_size) const {
    return form_ == Form::kRaw || (form_ != Form::kStrings && payload_size != 0);
  }
  uint64_t ListSize(uint64_t payload_size) const {
    return WrapsPayload(payload_size) ? FieldSize(payload_size) : payload_size;
  }
  const char* NumberAt(const Column& column, int64_t index) const {
    return static_cast<const char*>(column.values) + index * value_width_;
  }

  ValueType type_;
  int64_t value_width_;
  const VarintCodec* varints_;
  Form form_;
};

}  // namespace tfs

#endif  // TFS_CC_EXAMPLE_LIST_CODEC_H_
