// The part of ColumnBuilder that unpacks items. cc/example/packing.h says what those are.

#include <algorithm>

#include "cc/example/column_builder.h"

namespace tfs {
namespace {

// A few bytes can ask for any number of equal values, or of empty lists. This bounds those of a
// batch.
constexpr int64_t kMaxFilledBytes = 64 << 20;

std::string ShapeText(const std::vector<int64_t>& dims) {
  std::string text;
  for (const int64_t size : dims) {
    if (!text.empty()) text += ", ";
    text += size == Packing::kAnySize ? "None" : std::to_string(size);
  }
  return "[" + text + "]";
}

const char* TypeName(ValueType type) {
  // These are in the order of ValueType's numbers, some of which are not in use.
  static constexpr const char* kNames[] = {
      "",          "float32", "float64",    "int32",   "uint8", "int16", "int8",     "string",
      "complex64", "int64",   "bool",       "",        "",      "",      "bfloat16", "",
      "",          "uint16",  "complex128", "float16", "",      "",      "uint32",   "uint64"};
  return kNames[static_cast<int>(type)];
}

// The bytes that the offsets of an array's empty lists will take.
int64_t EmptyListBytes(const std::vector<int64_t>& dims) {
  int64_t lists = 1;
  for (const int64_t size : dims) {
    if (size == 0) return (lists - 1) * sizeof(int64_t);
    lists *= size;
  }
  return 0;
}

}  // namespace

bool ColumnBuilder::AddItems(std::string_view list, int64_t row, int64_t* count) {
  const Packing& packing = request_.packing;
  int64_t items = 0;
  for (const char* in = list.begin(), *end = list.end(); in != end; ++items) {
    size_t size;
    if (*in != kField1 || (in = ReadDelimited(in + 1, end, &size)) == nullptr) return false;
    if (packing.is_single && items != 0) return Misfit("holds several bytes values, and not one");
    const std::string_view item(in, size);
    in += size;
    const int64_t before = *count;
    const bool fits = packing.codec == Packing::kTensor ? AddTensor(item, row, count)
                                                        : AddArray(item, row, count);
    if (!fits) return false;
    if (packing.items_are_steps) step_offsets_.push_back(step_offsets_.back() + *count - before);
  }
  return true;
}

bool ColumnBuilder::CheckShape(const std::vector<int64_t>& dims) {
  const std::vector<int64_t>& wanted = request_.packing.dims;
  const auto fits = [](int64_t size, int64_t own) {
    return own == Packing::kAnySize || own == size;
  };
  if (std::equal(dims.begin(), dims.end(), wanted.begin(), wanted.end(), fits)) return true;
  return Misfit("holds an array of the shape ", ShapeText(dims), ", but the schema calls for ",
                ShapeText(wanted));
}

bool ColumnBuilder::CountFilled(const std::vector<int64_t>& dims, int64_t num_filled) {
  if (request_.size != Request::kAnySize) return true;
  filled_bytes_ += num_filled * width_ + EmptyListBytes(dims);
  if (filled_bytes_ <= kMaxFilledBytes) return true;
  return Misfit("holds an array of the shape ", ShapeText(dims),
                " with too few stored values: a batch may have at most ", kMaxFilledBytes >> 20,
                " MiB of repeated values and empty lists");
}

bool ColumnBuilder::AddTensor(std::string_view message, int64_t row, int64_t* count) {
  if (const Status status = tensor_.Parse(message); !status.ok()) {
    return Misfit("holds a tensor that ", status.message());
  }
  if (tensor_.type() != request_.feature.type) {
    return Misfit("holds a tensor of ", TypeName(tensor_.type()), ", but the schema calls for ",
                  TypeName(request_.feature.type));
  }
  if (!CheckShape(tensor_.dims()) || !CountFilled(tensor_.dims(), tensor_.num_filled()))
    return false;
  if (char* const out = Room(row, *count, tensor_.num_values())) {
    tensor_.CopyTo(out);
    CleanBools(out, tensor_.num_values());
  }
  *count += tensor_.num_values();
  if (shapes_ != nullptr) shapes_->values_.Append(BytesOf(tensor_.dims()));
  return true;
}

// Sets `size` to the number of values that the next item must have, or to -1 if that is open.
bool ColumnBuilder::NextItemSize(int64_t row, int64_t* size) {
  *size = item_is_fixed_ ? item_size_ : -1;
  if (shapes_ == nullptr) return true;
  item_dims_.resize(request_.packing.dims.size());
  if (shapes_->row_offsets_[row + 1] - next_dim_ < static_cast<int64_t>(item_dims_.size())) {
    return Misfit("has too few sizes in ", Quote(shapes_->request_.feature.key));
  }
  for (int64_t& dim : item_dims_) dim = Load<int64_t>(shapes_->values(), next_dim_++);
  *size = CountValues(item_dims_);
  if (*size < 0) return Misfit("has an impossible shape in ", Quote(shapes_->request_.feature.key));
  return CheckShape(item_dims_) && CountFilled(item_dims_, 0);
}

bool ColumnBuilder::AddArray(std::string_view bytes, int64_t row, int64_t* count) {
  int64_t size;
  if (!NextItemSize(row, &size)) return false;
  if (request_.packing.codec == Packing::kZlib) {
    const uint64_t left = kMaxRecordBytes - *count * width_;
    const uint64_t limit = size < 0 ? left : std::min<uint64_t>(size * width_, left);
    const ValueInflater::Result result = inflater_.Inflate(bytes, limit, &bytes);
    if (result == ValueInflater::Result::kDamaged) return Misfit("holds a damaged zlib stream");
    if (result == ValueInflater::Result::kTooLarge) {
      return Misfit("inflates to more than the ", limit, " bytes that it may have");
    }
  }
  const uint64_t unit = std::max<int64_t>(item_size_, 1) * width_;
  if (size < 0 ? bytes.size() % unit != 0 : bytes.size() != size * width_) {
    return Misfit("holds ", bytes.size(), " bytes, which do not fit its dtype and the shape ",
                  ShapeText(shapes_ ? item_dims_ : request_.packing.dims));
  }
  return AddRaw(bytes, row, count);
}

void ColumnBuilder::EndShapes(int64_t row) {
  shapes_->row_offsets_[row + 1] =
      request_.feature.is_list ? shapes_->step_offsets_.size() - 1 : shapes_->num_values();
}

bool ColumnBuilder::AddPacked(int64_t row, std::string_view message) {
  const bool reads_shapes = shapes_ != nullptr && !makes_shapes();
  if (reads_shapes) next_dim_ = shapes_->row_offsets_[row];
  if (!Add(row, message)) return false;
  if (makes_shapes()) EndShapes(row);
  if (reads_shapes && next_dim_ != shapes_->row_offsets_[row + 1]) {
    return Misfit("has too many sizes in ", Quote(shapes_->request_.feature.key));
  }
  return true;
}

}  // namespace tfs
