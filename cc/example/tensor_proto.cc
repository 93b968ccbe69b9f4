#include "cc/example/tensor_proto.h"

#include "cc/example/list_codec.h"
#include "cc/example/wire.h"

namespace tfs {
namespace {

using wire::Field;
using wire::ForEachField;
using wire::TakeVarint;

// The fields of TensorProto, of TensorShapeProto and of its Dim.
constexpr uint64_t kDtype = 1, kShape = 2, kContent = 4;
constexpr uint64_t kDim = 2, kUnknownRank = 3;
constexpr uint64_t kSize = 1;

constexpr size_t kMaxRank = 254;
constexpr int64_t kMaxEmptyLists = 1 << 20;

// The repeated field that lists the values of one type. A complex value takes two entries.
struct Listing {
  uint64_t number;  // 0 for a type that is not supported.
  wire::Type type;
  int entries_per_value = 1;
};

Listing ListingOf(ValueType type) {
  switch (type) {
    case ValueType::kFloat32:
      return {5, wire::kFixed32};
    case ValueType::kFloat64:
      return {6, wire::kFixed64};
    case ValueType::kInt32:
    case ValueType::kUInt8:
    case ValueType::kInt16:
    case ValueType::kInt8:
    case ValueType::kUInt16:
      return {7, wire::kVarint};
    case ValueType::kString:
      return {8, wire::kDelimited};
    case ValueType::kComplex64:
      return {9, wire::kFixed32, 2};
    case ValueType::kInt64:
      return {10, wire::kVarint};
    case ValueType::kBool:
      return {11, wire::kVarint};
    case ValueType::kComplex128:
      return {12, wire::kFixed64, 2};
    case ValueType::kFloat16:
    case ValueType::kBFloat16:
      return {13, wire::kVarint};
    case ValueType::kUInt32:
      return {16, wire::kVarint};
    case ValueType::kUInt64:
      return {17, wire::kVarint};
  }
  return {0, wire::kVarint};
}

template <typename T>
std::string_view MemoryOf(const T& value, size_t size = sizeof(T)) {
  return {reinterpret_cast<const char*>(&value), size};
}

}  // namespace

int64_t CountValues(const std::vector<int64_t>& dims) {
  constexpr int64_t kMax = kMaxRecordBytes;
  int64_t count = 1, nonzero = 1;
  for (const int64_t size : dims) {
    if (size < 0 || size > kMax || (size == 0 && count > kMaxEmptyLists)) return -1;
    count *= size;
    nonzero *= std::max<int64_t>(size, 1);
    if (nonzero > kMax) return -1;
  }
  return count;
}

bool TensorProto::ReadShape(std::string_view shape) {
  return ForEachField(shape, [this](Field field) {
    uint64_t number = 0;
    if (field.Is(kUnknownRank, wire::kVarint)) return TakeVarint(field.bytes, &number) && !number;
    if (!field.IsMessage(kDim)) return true;
    const bool is_sound = ForEachField(field.bytes, [&number](Field inner) {
      return !inner.Is(kSize, wire::kVarint) || TakeVarint(inner.bytes, &number);
    });
    dims_.push_back(number);
    return is_sound && dims_.size() <= kMaxRank;
  });
}

// Gives `visit` the entries of the type's repeated field in runs, as they would lie in memory.
template <typename Visit>
bool TensorProto::ForEachListed(Visit visit) const {
  const Listing listing = ListingOf(type_);
  return ForEachField(message_, [&](Field field) {
    if (!field.IsMessage(listing.number) && !field.Is(listing.number, listing.type)) return true;
    if (listing.type == wire::kDelimited) {
      visit(MemoryOf(field.bytes));
    } else if (listing.type == wire::kVarint) {
      for (uint64_t number; !field.bytes.empty(); visit(MemoryOf(number, width_))) {
        if (!TakeVarint(field.bytes, &number)) return false;
        if (type_ == ValueType::kBool) number = number != 0;
      }
    } else {
      if (field.bytes.size() % (width_ / listing.entries_per_value) != 0) return false;
      visit(field.bytes);
    }
    return true;
  });
}

// As content, strings are all their lengths and then all their bytes.
template <typename Visit>
bool TensorProto::ForEachJoinedString(Visit visit) const {
  std::string_view lengths = content_, bytes = content_;
  uint64_t size;
  for (int64_t i = 0; i < num_values_; ++i) {
    if (!TakeVarint(bytes, &size)) return false;
  }
  for (int64_t i = 0; i < num_values_; ++i) {
    if (!TakeVarint(lengths, &size) || size > bytes.size()) return false;
    visit(MemoryOf(bytes.substr(0, size)));
    bytes.remove_prefix(size);
  }
  return bytes.empty();
}

Status TensorProto::Parse(std::string_view message) {
  message_ = message;
  content_ = {};
  dims_.clear();
  uint64_t dtype = 0;
  const bool is_sound = ForEachField(message, [&](Field field) {
    if (field.Is(kDtype, wire::kVarint)) return TakeVarint(field.bytes, &dtype);
    if (field.IsMessage(kContent)) content_ = field.bytes;
    return !field.IsMessage(kShape) || ReadShape(field.bytes);
  });
  if (!is_sound || dtype == 0) return InvalidArgument("is damaged, or is no TensorProto");
  type_ = static_cast<ValueType>(std::min<uint64_t>(dtype, INT32_MAX));
  if (ListingOf(type_).number == 0) return InvalidArgument("has the unsupported DataType ", dtype);
  width_ = ListCodec(type_, /*raw=*/type_ != ValueType::kString).value_width();
  num_values_ = CountValues(dims_);
  if (num_values_ < 0) return InvalidArgument("has an impossible shape");

  num_filled_ = 0;
  int64_t bytes = 0;
  const auto count = [&bytes](std::string_view run) { bytes += run.size(); };
  if (content_.empty() || num_values_ == 0) {
    content_ = {};
    if (!ForEachListed(count) || bytes % width_ != 0) return InvalidArgument("has damaged values");
    num_filled_ = std::max<int64_t>(num_values_ - bytes / width_, 0);
  } else if (type_ == ValueType::kString) {
    if (!ForEachJoinedString(count)) return InvalidArgument("has damaged strings");
  } else if (static_cast<int64_t>(content_.size()) != num_values_ * width_) {
    return InvalidArgument("has ", content_.size(), " bytes for ", num_values_, " values");
  }
  return {};
}

void TensorProto::CopyTo(char* const out) const {
  char* at = out;
  char* const end = out + num_values_ * width_;
  const auto append = [&](std::string_view run) { at = Copy(run.substr(0, end - at), at); };
  if (content_.empty()) {
    ForEachListed(append);
  } else if (type_ == ValueType::kString) {
    ForEachJoinedString(append);
  } else {
    append(content_);
  }
  if (at == out && at != end) {
    const char zeros[16] = {};
    append(type_ == ValueType::kString ? MemoryOf(std::string_view()) : MemoryOf(zeros, width_));
  }
  while (at != end) append({at - width_, static_cast<size_t>(width_)});
}

}  // namespace tfs
