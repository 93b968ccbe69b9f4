#include "cc/example/column_builder.h"

#include <algorithm>

#include "cc/example/float64.h"
#include "cc/example/floats.h"

namespace tfs {
namespace {

// Narrow integers pass through a buffer of this many, which stays in the nearest cache.
constexpr size_t kChunkValues = 512;

const char* KindName(char tag) {
  return tag == kField1 ? "a BytesList" : tag == kField2 ? "a FloatList" : "an Int64List";
}

template <typename T>
void Narrow(const uint64_t* values, size_t count, char* out) {
  for (size_t i = 0; i < count; ++i) Store(static_cast<T>(values[i]), out + i * sizeof(T));
}

template <typename T, T (*convert)(uint32_t)>
void Convert(const char* floats, size_t count, char* out) {
  for (size_t i = 0; i < count; ++i) Store(convert(Load<uint32_t>(floats, i)), out + i * sizeof(T));
}

}  // namespace

ColumnBuilder::ColumnBuilder(Request request)
    : request_(std::move(request)),
      codec_(request_.feature.type, request_.feature.raw),
      width_(codec_.value_width()),
      read_varints_(VarintReaders().back().read) {
  const ValueType type = request_.feature.type;
  if (width_ < 8) range_ = type == ValueType::kBool ? 1 : (uint64_t{1} << 8 * width_) - 1;
  if (type == ValueType::kInt8 || type == ValueType::kInt16 || type == ValueType::kInt32) {
    lowest_ = ~(range_ / 2);
  }
  for (const int64_t size : request_.packing.dims) {
    if (size == Packing::kAnySize) {
      item_is_fixed_ = false;
    } else {
      item_size_ *= size;
    }
  }
}

void ColumnBuilder::Start(int64_t num_rows, char* direct) {
  num_rows_ = num_rows;
  values_.Clear();
  fixed_values_ = direct;
  filled_bytes_ = 0;
  if (request_.size == Request::kAnySize) {
    row_offsets_.assign(num_rows + 1, 0);
    step_offsets_.assign(request_.has_steps(), 0);
  } else if (!request_.is_direct()) {
    fixed_values_ = values_.Reserve(num_rows * request_.size * width_);
  }
  if (request_.optional) present_.assign(num_rows, 1);
}

int64_t ColumnBuilder::num_values() const {
  return request_.size == Request::kAnySize ? values_.size() / width_ : num_rows_ * request_.size;
}

template <typename... Parts>
[[gnu::cold]] bool ColumnBuilder::ExactMisfit(const Parts&... parts) {
  return Misfit(
      "does not agree with its exact values in ", Quote(request_.feature.ExactKey()), ", ",
      parts...,
      ". To read only the float32 values, give the feature the dtype float32 in `schema`");
}

void ColumnBuilder::Rewind(int64_t row) {
  problem_.clear();
  if (makes_shapes()) shapes_->Rewind(row);
  if (request_.optional) present_[row] = 1;
  if (request_.size != Request::kAnySize) return;
  row_offsets_[row + 1] = row_offsets_[row];
  if (request_.has_steps()) step_offsets_.resize(row_offsets_[row] + 1);
  values_.Clear();
  values_.Extend((request_.has_steps() ? step_offsets_.back() : row_offsets_[row]) * width_);
}

bool ColumnBuilder::AddMissing(int64_t row) {
  Rewind(row);
  if (request_.optional) present_[row] = 0;
  if (request_.size <= 0 && !(request_.packing.is_single && !request_.feature.is_list)) return true;
  if (!request_.optional) return Misfit("is missing, which the schema forbids");
  if (request_.size <= 0) return true;
  char* const values = fixed_values_ + row * request_.size * width_;
  if (codec_.is_string()) {
    std::fill_n(reinterpret_cast<std::string_view*>(values), request_.size, std::string_view());
  } else {
    std::memset(values, 0, request_.size * width_);
  }
  return true;
}

bool ColumnBuilder::Add(int64_t row, std::string_view message) {
  // A Feature with no kind is the same as no key.
  if (message.empty() && !request_.feature.is_list) return AddMissing(row);
  Rewind(row);
  if (request_.feature.is_list) {
    if (!AddSteps(message)) return false;
    row_offsets_[row + 1] = step_offsets_.size() - 1;
    return true;
  }
  int64_t count = 0;
  if (!AddFeature(message, row, &count)) return false;
  if (request_.packing.items_are_steps) {
    row_offsets_[row + 1] = step_offsets_.size() - 1;
    return true;
  }
  if (request_.size == Request::kAnySize) {
    row_offsets_[row + 1] += count;
    return true;
  }
  if (count == request_.size) return true;
  if (count == 0 && request_.optional) return AddMissing(row);
  return Misfit("has ", count, " values, but its shape in the schema has ", request_.size);
}

bool ColumnBuilder::AddSteps(std::string_view feature_list) {
  for (const char* in = feature_list.begin(), *end = feature_list.end(); in != end;) {
    size_t size;
    if (*in != kField1 || (in = ReadDelimited(in + 1, end, &size)) == nullptr) return false;
    int64_t count = 0;
    if (size == 0 && request_.packing.is_single) return Misfit("has a step with no bytes value");
    if (size != 0 && !AddFeature({in, size}, 0, &count)) return false;
    if (makes_shapes()) shapes_->step_offsets_.push_back(shapes_->num_values());
    step_offsets_.push_back(step_offsets_.back() + count);
    in += size;
  }
  return true;
}

// Sets `count` even if the values were too many to be stored.
bool ColumnBuilder::AddFeature(std::string_view feature, int64_t row, int64_t* count) {
  const char* const end = feature.end();
  size_t size;
  const char* const list = ReadDelimited(feature.data() + 1, end, &size);
  if (list == nullptr || list + size != end) return false;
  const char tag = feature[0];
  if (tag != codec_.kind_tag()) {
    return Misfit("is ", KindName(tag), ", but the schema calls for ", KindName(codec_.kind_tag()));
  }
  if (size == 0) return !request_.packing.is_single || Misfit("holds no bytes value");
  if (request_.packing.codec != Packing::kNone) return AddItems({list, size}, row, count);
  if (tag == kField1) return AddStrings({list, size}, row, count);
  const char* const packed = ReadDelimited(list + 1, end, &size);
  if (*list != kField1 || packed == nullptr || packed + size != end) return false;
  if (size == 0) return true;
  return tag == kField2 ? AddFloats({packed, size}, row, count)
                        : AddIntegers({packed, size}, row, count);
}

bool ColumnBuilder::AddStrings(std::string_view list, int64_t row, int64_t* count) {
  for (const char* in = list.begin(), *end = list.end(); in != end;) {
    size_t size;
    if (*in != kField1 || (in = ReadDelimited(in + 1, end, &size)) == nullptr) return false;
    const std::string_view bytes(in, size);
    in += size;
    if (codec_.is_string()) {
      if (char* const out = Room(row, (*count)++, 1)) Store(bytes, out);
      continue;
    }
    if (!AddRaw(bytes, row, count)) return false;
  }
  return true;
}

bool ColumnBuilder::AddRaw(std::string_view bytes, int64_t row, int64_t* count) {
  if (bytes.size() % width_ != 0) {
    return Misfit("holds raw bytes that are not whole values of its dtype");
  }
  if (char* const out = Room(row, *count, bytes.size() / width_)) {
    Copy(bytes, out);
    CleanBools(out, bytes.size());
  }
  *count += bytes.size() / width_;
  return true;
}

// Any other byte than 0 or 1 in a bool is undefined behaviour to those who read it.
void ColumnBuilder::CleanBools(char* values, size_t count) const {
  if (request_.feature.type != ValueType::kBool) return;
  for (size_t i = 0; i < count; ++i) values[i] = values[i] != 0;
}

bool ColumnBuilder::AddFloats(std::string_view packed, int64_t row, int64_t* count) {
  if (packed.size() % sizeof(float) != 0) return false;
  *count = packed.size() / sizeof(float);
  char* const out = Room(row, 0, *count);
  if (out == nullptr) return true;
  switch (request_.feature.type) {
    case ValueType::kFloat64:
      WidenToFloat64(packed.data(), *count, out);
      break;
    case ValueType::kFloat16:
      Convert<uint16_t, ToFloat16>(packed.data(), *count, out);
      return CheckRange(packed, kFloat16Overflow);
    case ValueType::kBFloat16:
      Convert<uint16_t, ToBFloat16>(packed.data(), *count, out);
      return CheckRange(packed, kBFloat16Overflow);
    default:
      Copy(packed, out);
  }
  return true;
}

// Refuses a finite value whose magnitude has the bits `overflow`, or more.
bool ColumnBuilder::CheckRange(std::string_view floats, uint32_t overflow) {
  const auto overflows = [&](size_t i) {
    return (Load<uint32_t>(floats.data(), i) & 0x7FFFFFFF) - overflow < 0x7F800000 - overflow;
  };
  // This loop has no branch, so that the compiler vectorises it.
  uint32_t any = 0;
  for (size_t i = 0; i < floats.size() / sizeof(float); ++i) any |= overflows(i);
  if (any == 0) return true;
  size_t first = 0;
  while (!overflows(first)) ++first;
  return Misfit("holds ", NumberText(Load<float>(floats.data(), first)),
                ", which its dtype in the schema cannot");
}

bool ColumnBuilder::AddExact(int64_t row, std::string_view message) {
  // A Feature with no kind, or a FeatureList with no steps, is the same as no key.
  if (message.empty()) return true;
  if (request_.feature.is_list) return AddExactSteps(row, message);
  Range values = {row * request_.size, (row + 1) * request_.size};
  if (request_.size == Request::kAnySize) values = {row_offsets_[row], row_offsets_[row + 1]};
  if (request_.optional && !present_[row]) values.end = values.begin;
  return ReplaceRounded(message, values, /*may_be_empty=*/true);
}

bool ColumnBuilder::AddExactSteps(int64_t row, std::string_view feature_list) {
  int64_t step = row_offsets_[row];
  for (const char* in = feature_list.begin(), *end = feature_list.end(); in != end; ++step) {
    size_t size;
    if (*in != kField1 || (in = ReadDelimited(in + 1, end, &size)) == nullptr) return false;
    if (step == row_offsets_[row + 1]) return ExactMisfit("which has more steps");
    const Range values = {step_offsets_[step], step_offsets_[step + 1]};
    if (!ReplaceRounded({in, size}, values, /*may_be_empty=*/false)) return false;
    in += size;
  }
  return step == row_offsets_[row + 1] || ExactMisfit("which has fewer steps");
}

// `may_be_empty` lets a BytesList with no value stand for no key, as TensorFlow's parser does.
bool ColumnBuilder::ReplaceRounded(std::string_view feature, Range values, bool may_be_empty) {
  if (feature.empty()) return ExactMisfit("which does not hold one bytes value");
  const char* const end = feature.end();
  size_t size;
  const char* const list = ReadDelimited(feature.data() + 1, end, &size);
  if (list == nullptr || list + size != end) return false;
  if (feature[0] != kField1)
    return ExactMisfit("which is ", KindName(feature[0]), ", not a BytesList");
  if (size == 0) return may_be_empty || ExactMisfit("which does not hold one bytes value");
  const char* const exact = ReadDelimited(list + 1, end, &size);
  if (*list != kField1 || exact == nullptr) return false;
  if (exact + size != end) return ExactMisfit("which does not hold one bytes value");
  if (size != values.size() * sizeof(double)) {
    return ExactMisfit("which has ", size, " bytes for ", values.size(), " values");
  }
  char* const rounded = (fixed_values_ ? fixed_values_ : values_.data()) + values.begin * width_;
  if (!RoundsTo(exact, rounded, values.size())) return ExactMisfit("which round to other values");
  Copy({exact, size}, rounded);
  return true;
}

bool ColumnBuilder::AddIntegers(std::string_view packed, int64_t row, int64_t* count) {
  if ((packed.back() & 0x80) != 0) return false;
  const char *in = packed.begin(), *const end = packed.end();
  if (width_ == 8 && request_.size == Request::kAnySize) {
    // No varint is shorter than a byte.
    *count = read_varints_(in, end, values_.Reserve(8 * packed.size()), packed.size());
    values_.Extend(8 * *count);
  } else if (width_ == 8) {
    *count = read_varints_(in, end, Room(row, 0, 0), request_.size);
  }
  // Narrow integers take this way, and so do any that are too many and need only be counted.
  while (in != end) {
    uint64_t chunk[kChunkValues];
    const size_t size = read_varints_(in, end, reinterpret_cast<char*>(chunk), kChunkValues);
    if (size == 0) return false;
    // The range is one less than a power of two, so one test serves all the values.
    uint64_t bits = 0;
    for (size_t i = 0; i < size; ++i) bits |= chunk[i] - lowest_;
    if (bits > range_) {
      const auto fits = [this](uint64_t value) { return Fits(value); };
      const int64_t value = *std::find_if_not(chunk, chunk + size, fits);
      return Misfit("holds ", value, ", which its dtype in the schema cannot");
    }
    if (char* const out = Room(row, *count, size)) {
      (width_ == 1   ? Narrow<uint8_t>
       : width_ == 2 ? Narrow<uint16_t>
                     : Narrow<uint32_t>)(chunk, size, out);
    }
    *count += size;
  }
  return true;
}

}  // namespace tfs
