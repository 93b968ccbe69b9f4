// The op behind Reader.dataset. It is a pure function of a batch's number and the epoch, and its
// attributes describe the files in full. So a checkpoint need hold only those two numbers, and
// the graph runs in any process that sees the files. docs/architecture.md lists the attributes.

#include <algorithm>
#include <mutex>

#include "cc/example/decoder.h"
#include "cc/ops/column_inputs.h"
#include "cc/read/pass.h"
#include "cc/registry/registry.h"

namespace tfs {
namespace {

// Calls for the end of one epoch and for the start of the next can overlap.
constexpr size_t kKeptPasses = 2;

class ReadBatchKernel {
 public:
  Status Init(Attributes& attributes) {
    order_.shuffle = attributes.Bool("shuffle");
    order_.seed = attributes.Int("seed");
    order_.part = attributes.Int("part");
    order_.num_parts = attributes.Int("num_parts");
    keeps_parts_ = attributes.Bool("keeps_parts");
    batch_size_ = attributes.Int("batch_size");
    start_ = attributes.Int("start");
    TFS_RETURN_IF_ERROR(InitColumns(attributes));
    if (order_.part >= order_.num_parts) return InvalidArgument("there is no part ", order_.part);
    // In the Reader's own process, this shares the indexes that it has already loaded or built.
    set_ = TheRegistry().records.Find(attributes.Int("handle"));
    if (set_ != nullptr) return {};
    std::vector<ShardDescription> files;
    TFS_RETURN_IF_ERROR(RecordSet::Describe(attributes.Strings("paths"),
                                            attributes.Strings("index_paths"),
                                            attributes.Ints("files"), &files));
    if (files.empty()) {
      return Status(Code::kFailedPrecondition,
                    "the Dataset of a view runs only in the process that made it. Pickle the view, "
                    "or write it to files");
    }
    std::shared_ptr<const RecordSet> opened;
    TFS_RETURN_IF_ERROR(
        RecordSet::Open(std::move(files), OpenerFor(attributes.Int("storage")), {}, &opened));
    set_ = std::move(opened);
    return {};
  }

  Status Compute(Call& call) const {
    Tensor batch, epoch;
    TFS_RETURN_IF_ERROR(call.Input(0, &batch));
    TFS_RETURN_IF_ERROR(call.Input(1, &epoch));
    if (batch.rank() != 0 || epoch.rank() != 0)
      return InvalidArgument("the inputs must be scalars");
    const std::shared_ptr<Pass> pass = PassOf(*epoch.data<int64_t>());
    const int64_t number = *batch.data<int64_t>(), left = pass->size() - start_;
    if (number < 0 || left <= 0 || number > (left - 1) / batch_size_) {
      return InvalidArgument("there is no batch ", number);
    }
    const int64_t first = start_ + number * batch_size_;
    const int64_t rows = std::min(batch_size_, pass->size() - first);

    std::vector<char*> direct(requests_.size());
    for (size_t i = 0; i < requests_.size(); ++i) {
      if (!requests_[i].is_direct()) continue;
      Tensor values;
      TFS_RETURN_IF_ERROR(AllocateValues(call, i, rows, &values));
      direct[i] = values.data<char>();
    }
    std::unique_ptr<Decoder> decoder;
    TFS_RETURN_IF_ERROR(TakeDecoder(&decoder));
    decoder->Start(rows, direct.data());
    HeldWindows held;
    TFS_RETURN_IF_ERROR(pass->Read({first, first + rows}, *decoder, &held));
    TFS_RETURN_IF_ERROR(OutputTheRest(call, *decoder, rows));
    const std::lock_guard lock(mutex_);
    decoders_.push_back(std::move(decoder));
    return {};
  }

 private:
  Status InitColumns(Attributes& attributes) {
    const std::vector<std::string> keys = attributes.Strings("keys");
    const std::vector<int64_t> layouts = attributes.Ints("layouts");
    const std::vector<int64_t> ranks = attributes.Ints("ranks"), dims = attributes.Ints("dims");
    const std::vector<TF_DataType> types = attributes.Types("value_types");
    const std::vector<int64_t> packings = attributes.Ints("packings");
    num_offsets_ = attributes.Int("num_offsets");
    int64_t offsets = num_offsets_, masks = attributes.Int("num_masks");
    TFS_RETURN_IF_ERROR(attributes.status());
    const Status mismatch =
        InvalidArgument("the attributes that describe the columns do not agree");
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
          ranks[i] > std::min<int64_t>(dims.end() - dim, is_ragged ? 0 : kMaxRank)) {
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
    return Decoder::Create(requests_, &decoders_.emplace_back());
  }

  std::shared_ptr<Pass> PassOf(int64_t epoch) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [number, pass] : passes_) {
      if (number == epoch) return pass;
    }
    OrderOptions options = order_;
    // Workers may be in different passes, so the pass must not decide who gets which records.
    if (keeps_parts_) {
      options.variant = epoch;
    } else {
      options.epoch = epoch;
    }
    if (passes_.size() == kKeptPasses) passes_.erase(passes_.begin());
    return passes_.emplace_back(epoch, std::make_shared<Pass>(set_, options, true)).second;
  }

  Status TakeDecoder(std::unique_ptr<Decoder>* decoder) const {
    if (const std::lock_guard lock(mutex_); !decoders_.empty()) {
      *decoder = std::move(decoders_.back());
      decoders_.pop_back();
      return {};
    }
    return Decoder::Create(requests_, decoder);
  }

  // `count` is the rows if their shape is fixed, and otherwise the values.
  Status AllocateValues(Call& call, size_t column, int64_t count, Tensor* tensor) const {
    const Request& request = requests_[column];
    // TensorFlow aborts on a shape whose size overflows.
    if (count > kMaxValues / std::max<int64_t>(request.size, 1)) {
      return Status(Code::kResourceExhausted, "the batch is far too large");
    }
    int64_t dims[1 + kMaxRank] = {count};
    std::copy(shapes_[column].begin(), shapes_[column].end(), dims + 1);
    const auto type = static_cast<TF_DataType>(request.feature.type);
    return call.Output(column, type, dims, 1 + shapes_[column].size(), tensor);
  }

  template <typename T>
  static Status OutputVector(Call& call, int index, TF_DataType type,
                             const std::vector<T>& values) {
    Tensor tensor;
    TFS_RETURN_IF_ERROR(call.Output(index, type, {static_cast<int64_t>(values.size())}, &tensor));
    Copy(BytesOf(values), tensor.data<char>());
    return {};
  }

  Status OutputTheRest(Call& call, const Decoder& decoder, int64_t rows) const {
    int next_offsets = requests_.size(), next_mask = next_offsets + num_offsets_;
    for (size_t i = 0; i < requests_.size(); ++i) {
      const Request& request = requests_[i];
      const ColumnBuilder& column = decoder.columns()[i];
      const bool is_ragged = request.size == Request::kAnySize;
      if (request.optional)
        TFS_RETURN_IF_ERROR(OutputVector(call, next_mask++, TF_BOOL, column.present()));
      if (is_ragged)
        TFS_RETURN_IF_ERROR(OutputVector(call, next_offsets++, TF_INT64, column.row_offsets()));
      if (request.has_steps()) {
        TFS_RETURN_IF_ERROR(OutputVector(call, next_offsets++, TF_INT64, column.step_offsets()));
      }
      if (request.is_direct()) continue;
      const size_t count = column.num_values();
      Tensor values;
      TFS_RETURN_IF_ERROR(AllocateValues(call, i, is_ragged ? count : rows, &values));
      if (!column.codec().is_string()) {
        Copy({column.values(), count * column.codec().value_width()}, values.data<char>());
        continue;
      }
      TF_TString* const strings = values.data<TF_TString>();
      for (size_t at = 0; at < count; ++at) {
        const auto string = Load<std::string_view>(column.values(), at);
        TF_StringCopy(&strings[at], string.data(), string.size());
      }
    }
    return {};
  }

  static constexpr int64_t kMaxRank = 253;  // With the batch, the most that TensorFlow allows.
  static constexpr int64_t kMaxValues = int64_t{1} << 48;

  std::shared_ptr<const Records> set_;
  OrderOptions order_;
  bool keeps_parts_ = false;
  int64_t batch_size_ = 1;
  int64_t start_ = 0;
  std::vector<Request> requests_;
  std::vector<std::vector<int64_t>> shapes_;  // Of one row.
  int num_offsets_ = 0;

  // These only save time: no result depends on them.
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<int64_t, std::shared_ptr<Pass>>> passes_;
  mutable std::vector<std::unique_ptr<Decoder>> decoders_;
};

[[maybe_unused]] const bool registered = Register<ReadBatchKernel>(
    {"TfsReadBatch",
     {"batch: int64", "epoch: int64"},
     {"values: value_types", "offsets: num_offsets * int64", "present: num_masks * bool"},
     {"paths: list(string)",       "index_paths: list(string)",
      "files: list(int)",          "handle: int = 0",
      "storage: int = 0",          "value_types: list(type) >= 1",
      "num_offsets: int >= 0",     "num_masks: int >= 0",
      "keys: list(string)",        "layouts: list(int)",
      "ranks: list(int)",          "dims: list(int)",
      "batch_size: int >= 1",      "start: int >= 0 = 0",
      "shuffle: bool = false",     "seed: int = 0",
      "part: int >= 0 = 0",        "num_parts: int >= 1 = 1",
      "keeps_parts: bool = false", "packings: list(int) = []"}});

}  // namespace
}  // namespace tfs
