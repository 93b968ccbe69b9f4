// The op behind Reader.dataset. It is a pure function of a batch's number and the epoch, and its
// attributes describe the files in full. So a checkpoint need hold only those two numbers, and
// the graph runs in any process that sees the files. SavedModels store the attributes:
//
// - paths, index_paths: each file, and its seek index or "".
// - files: eight numbers for each file. They are its compression (0 none, 1 gzip, 2 zlib); its
//   records, size, CRC32C and rough size before compression; how many files the records were dealt
//   to if it is the first of those, or 0; the size of its seek index; and the CRC32C of that one's
//   tail, plus 2^32 for a saved scan.
// - handle: the Reader's open files in the registry. Without them, the op opens its own.
// - storage: the number under which Python keeps the options for URLs.
// - keys, layouts, value_types: one for each column. A feature list always has step offsets.
// - ranks, dims: the rank of one row of each column, and all their dimensions in one list. A column
//   with offsets has rank 0.
// - packings: empty, or for each column its codec (0 none, 1 bytes, 2 zlib, 3 TensorProto, 4 the
//   whole record); whether a row or step holds exactly one item; whether its step offsets have an
//   entry for each item; whether the next column has the items' shapes; and an item's rank and
//   dimensions, with -1 for an unknown one.
// - num_offsets, num_masks: the lengths of the outputs `offsets` and `present`.
// - batch_size, start: batch n begins at position start + n * batch_size.
// - keeps_parts: the epoch changes only the order within a part, and not its rows.
// - shuffle, seed, part, num_parts: the order.

#include <algorithm>
#include <mutex>

#include "cc/base/system.h"
#include "cc/ops/batch_decoder.h"
#include "cc/read/lookahead.h"
#include "cc/registry/registry.h"

namespace tfs {
namespace {

// Calls for the end of one epoch and for the start of the next can overlap.
constexpr size_t kKeptEpochs = 2;
// Small batches are decoded many at a time, so that a thread is woken once for all of them.
constexpr double kTaskBytes = 2 << 20;
constexpr double kMostBatchesPerTask = 256;
constexpr int kMostThreads = 16;

using Batches = Lookahead<std::vector<Prepared>>;

class ReadBatchKernel {
 public:
  ~ReadBatchKernel() { crew_->Stop(); }

  Status Init(Attributes& attributes) {
    order_.shuffle = attributes.Bool("shuffle");
    order_.seed = attributes.Int("seed");
    order_.part = attributes.Int("part");
    order_.num_parts = attributes.Int("num_parts");
    keeps_parts_ = attributes.Bool("keeps_parts");
    batch_size_ = attributes.Int("batch_size");
    start_ = attributes.Int("start");
    TFS_RETURN_IF_ERROR(decoder_->Init(attributes));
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
    std::vector<Prepared> outputs;
    TFS_RETURN_IF_ERROR(BatchesOf(*epoch.data<int64_t>())->Get(*batch.data<int64_t>(), &outputs));
    return decoder_->Output(std::move(outputs), call);
  }

 private:
  std::shared_ptr<Batches> BatchesOf(int64_t epoch) const {
    const std::lock_guard lock(mutex_);
    for (const auto& [number, batches] : epochs_) {
      if (number == epoch) return batches;
    }
    if (epochs_.size() == kKeptEpochs) epochs_.erase(epochs_.begin());
    return epochs_.emplace_back(epoch, NewBatches(epoch)).second;
  }

  std::shared_ptr<Batches> NewBatches(int64_t epoch) const {
    OrderOptions order = order_;
    // Workers may be in different passes, so the pass must not decide who gets which records.
    if (keeps_parts_) {
      order.variant = epoch;
    } else {
      order.epoch = epoch;
    }
    const auto pass = std::make_shared<Pass>(set_, order, true);
    const int64_t left = pass->size() - start_;
    const int64_t num_batches = left <= 0 ? 0 : (left - 1) / batch_size_ + 1;
    const auto decode = [pass, num_batches, decoder = decoder_, start = start_, size = batch_size_](
                            int64_t number, std::vector<Prepared>* outputs) {
      if (number < 0 || number >= num_batches) return InvalidArgument("there is no batch ", number);
      const int64_t first = start + number * size;
      return decoder->Decode(*pass, {first, first + std::min(size, pass->size() - first)}, outputs);
    };
    const auto batches_in_task = [pass, most = MostBatchesPerTask(), start = start_,
                                  size = batch_size_](int64_t number) {
      const int64_t first = start + number * size;
      const int64_t count = std::min<double>(pass->size() - first, most * size);
      return std::max<int64_t>(pass->CountFitting({first, first + count}, kTaskBytes) / size, 1);
    };
    const Batches::Options options = {num_batches, batches_in_task, num_threads_ + size_t{1}};
    return std::make_shared<Batches>(options, crew_, decode);
  }

  // Decoded rows can take far more memory than their records.
  double MostBatchesPerTask() const {
    const double row_bytes = decoder_->fixed_row_bytes();
    return std::clamp(kTaskBytes / (row_bytes * batch_size_ + 1), 1.0, kMostBatchesPerTask);
  }

  std::shared_ptr<const Records> set_;
  OrderOptions order_;
  bool keeps_parts_ = false;
  int64_t batch_size_ = 1;
  int64_t start_ = 0;
  // The crew's jobs share it, and one of them may outlive the kernel.
  const std::shared_ptr<BatchDecoder> decoder_ = std::make_shared<BatchDecoder>();

  // These only save time: no result depends on them.
  const int num_threads_ = std::min(AvailableCpus(), kMostThreads);
  const std::shared_ptr<Crew> crew_ = std::make_shared<Crew>(num_threads_);
  mutable std::mutex mutex_;
  mutable std::vector<std::pair<int64_t, std::shared_ptr<Batches>>> epochs_;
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
