#include "cc/ops/batch_decoder.h"

#include <algorithm>

#include "cc/ops/column_inputs.h"

namespace tfs {
namespace {

constexpr int64_t kMaxValues = int64_t{1} << 48;

template <typename T>
Prepared VectorOf(BlockPool& pool, TF_DataType type, const std::vector<T>& values) {
  Prepared vector(pool, type, values.size(), values.size() * sizeof(T));
  Copy(BytesOf(values), vector.data());
  return vector;
}

}  // namespace

Status BatchDecoder::Init(Attributes& attributes) {
  const std::vector<std::string> keys = attributes.Strings("keys");
  const std::vector<int64_t> layouts = attributes.Ints("layouts");
  const std::vector<int64_t> ranks = attributes.Ints("ranks"), dims = attributes.Ints("dims");
  const std::vector<TF_DataType> types = attributes.Types("value_types");
  const std::vector<int64_t> packings = attributes.Ints("packings");
  num_offsets_ = attributes.Int("num_offsets");
  num_masks_ = attributes.Int("num_masks");
  int64_t offsets = num_offsets_, masks = num_masks_;
  TFS_RETURN_IF_ERROR(attributes.status());
  const Status mismatch = InvalidArgument("the attributes that describe the columns do not agree");
  if (keys.size() != types.size() || layouts.size() != types.size() ||
      ranks.size() != types.size()) {
    return mismatch;
  }
  auto dim = dims.begin();
  const int64_t *packed = packings.data(), *const packed_end = packed + packings.size();
  for (size_t i = 0; i < keys.size(); ++i) {
    const int64_t layout = layouts[i];
    const bool is_list = layout & kFeatureList, is_ragged = layout & kRowOffsets;
    Packing packing;
    if (!packings.empty() && !packing.Take(packed, packed_end)) return mismatch;
    const bool has_steps = is_list || packing.items_are_steps;
    if ((layout & (kNoKind | ~kKnownLayouts)) || has_steps != !!(layout & kStepOffsets) ||
        ranks[i] < 0 ||
        ranks[i] > std::min<int64_t>(dims.end() - dim, is_ragged ? 0 : kMaxOtherDims)) {
      return mismatch;
    }
    Request request = {{keys[i], static_cast<ValueType>(types[i]), !!(layout & kRaw), is_list},
                       is_ragged ? Request::kAnySize : 1,
                       !!(layout & kPresence),
                       std::move(packing)};
    request.feature.exact = layout & kExact;
    for (const int64_t size : shapes_.emplace_back(dim, dim + ranks[i])) {
      if (size < 0 || __builtin_mul_overflow(request.size, size, &request.size)) return mismatch;
    }
    dim += ranks[i];
    offsets -= is_ragged + has_steps;
    masks -= request.optional;
    requests_.push_back(std::move(request));
  }
  if (offsets != 0 || masks != 0 || packed != packed_end) return mismatch;
  shapes_.resize(requests_.size() + num_offsets_ + num_masks_);
  TFS_RETURN_IF_ERROR(Decoder::Create(requests_, &idle_.emplace_back()));
  for (const ColumnBuilder& column : idle_.back()->columns()) {
    widths_.push_back(column.codec().is_string() ? sizeof(TF_TString)
                                                 : column.codec().value_width());
  }
  return {};
}

uint64_t BatchDecoder::fixed_row_bytes() const {
  uint64_t bytes = 0;
  for (size_t i = 0; i < requests_.size(); ++i)
    bytes += std::max<int64_t>(requests_[i].size, 0) * widths_[i];
  return bytes;
}

Status BatchDecoder::Decode(Pass& pass, Range turns, std::vector<Prepared>* outputs) {
  outputs->resize(shapes_.size());
  std::vector<char*> direct(requests_.size());
  for (size_t i = 0; i < requests_.size(); ++i) {
    if (!requests_[i].is_direct()) continue;
    TFS_RETURN_IF_ERROR(AllocateValues(i, turns.size(), &(*outputs)[i]));
    direct[i] = (*outputs)[i].data();
  }
  std::unique_ptr<Decoder> decoder;
  TFS_RETURN_IF_ERROR(TakeDecoder(&decoder));
  decoder->Start(turns.size(), direct.data());
  HeldWindows held;
  TFS_RETURN_IF_ERROR(pass.Read(turns, *decoder, &held));
  TFS_RETURN_IF_ERROR(OutputTheRest(*decoder, turns.size(), *outputs));
  const std::lock_guard lock(mutex_);
  idle_.push_back(std::move(decoder));
  return {};
}

Status BatchDecoder::Output(std::vector<Prepared> outputs, Call& call) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    TFS_RETURN_IF_ERROR(std::move(outputs[i]).GiveTo(call, i, shapes_[i]));
  }
  return {};
}

Status BatchDecoder::TakeDecoder(std::unique_ptr<Decoder>* decoder) {
  if (const std::lock_guard lock(mutex_); !idle_.empty()) {
    *decoder = std::move(idle_.back());
    idle_.pop_back();
    return {};
  }
  return Decoder::Create(requests_, decoder);
}

// `count` is the rows if their shape is fixed, and otherwise the values.
Status BatchDecoder::AllocateValues(size_t column, int64_t count, Prepared* values) const {
  const Request& request = requests_[column];
  // TensorFlow aborts on a shape whose size overflows.
  if (count > kMaxValues / std::max<int64_t>(request.size, 1)) {
    return Status(Code::kResourceExhausted, "the batch is far too large");
  }
  const int64_t num_values = request.size == Request::kAnySize ? count : count * request.size;
  const auto type = static_cast<TF_DataType>(request.feature.type);
  *values = Prepared(*pool_, type, count, num_values * widths_[column]);
  return {};
}

Status BatchDecoder::OutputTheRest(const Decoder& decoder, int64_t rows,
                                   std::vector<Prepared>& outputs) const {
  size_t next_offsets = requests_.size(), next_mask = next_offsets + num_offsets_;
  for (size_t i = 0; i < requests_.size(); ++i) {
    const Request& request = requests_[i];
    const ColumnBuilder& column = decoder.columns()[i];
    const bool is_ragged = request.size == Request::kAnySize;
    if (request.optional) outputs[next_mask++] = VectorOf(*pool_, TF_BOOL, column.present());
    if (is_ragged) outputs[next_offsets++] = VectorOf(*pool_, TF_INT64, column.row_offsets());
    if (request.has_steps())
      outputs[next_offsets++] = VectorOf(*pool_, TF_INT64, column.step_offsets());
    if (request.is_direct()) continue;
    const size_t count = column.num_values();
    TFS_RETURN_IF_ERROR(AllocateValues(i, is_ragged ? count : rows, &outputs[i]));
    if (!column.codec().is_string()) {
      Copy({column.values(), count * widths_[i]}, outputs[i].data());
      continue;
    }
    TF_TString* const strings = reinterpret_cast<TF_TString*>(outputs[i].data());
    for (size_t at = 0; at < count; ++at) {
      const auto string = Load<std::string_view>(column.values(), at);
      TF_StringCopy(&strings[at], string.data(), string.size());
    }
  }
  return {};
}

}  // namespace tfs
