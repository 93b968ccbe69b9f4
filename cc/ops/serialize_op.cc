#include <algorithm>
#include <mutex>

#include "cc/base/spare_threads.h"
#include "cc/example/encoder.h"
#include "cc/ops/column_inputs.h"

namespace tfs {
namespace {

// A thread takes this much of a batch at a time. Two pieces repay the cost of waking one.
constexpr uint64_t kPieceBytes = 256 << 10;
// Freeing the strings is serial, so more threads than this gain little.
constexpr uint64_t kMaxSpareThreads = 7;

// The most room for records that a thread keeps between calls.
constexpr size_t kMaxKeptBytes = 8 << 20;

Status EncodeBlocks(const Plan& plan, const Batch& batch, Range rows, Buffer& scratch,
                    TF_TString* strings) {
  const ThreadEncoder encoder;
  for (; rows.size() > 0; rows.begin = encoder->block().end) {
    TFS_RETURN_IF_ERROR(encoder->Measure(plan, batch, rows));
    const Range block = encoder->block();
    // The C API can fill a string only by copying, so the block passes through the cache.
    char* record = scratch.Reserve(encoder->block_bytes() + kWriteSlack);
    TFS_RETURN_IF_ERROR(encoder->Write(0, 0, record));
    for (int64_t row = block.begin; row < block.end; ++row) {
      const size_t size = encoder->RecordSize(row);
      TF_StringCopy(&strings[row], record, size);
      record += size;
    }
  }
  return {};
}

Status EncodeRows(const Plan& plan, const Batch& batch, Range rows, TF_TString* strings) {
  thread_local Buffer scratch;
  Status status = Guarded([&] { return EncodeBlocks(plan, batch, rows, scratch, strings); });
  if (scratch.capacity() > kMaxKeptBytes) scratch.Release();
  return status;
}

Status EncodeBatch(const Plan& plan, const Batch& batch, TF_TString* strings) {
  const Range all = {0, batch.num_rows};
  const uint64_t threads = all.size() > 1 ? plan.EstimateBytes(batch, all) / (2 * kPieceBytes) : 1;
  if (threads <= 1) return EncodeRows(plan, batch, all, strings);

  std::mutex mutex;
  Range left = all;
  // The error of the earliest piece wins, so that it does not depend on timing.
  Status error;
  int64_t error_row = all.end;
  static auto* const spare_threads = new SpareThreads;
  spare_threads->Run(std::min(threads - 1, kMaxSpareThreads), [&] {
    std::unique_lock lock(mutex);
    while (left.size() > 0 && error.ok()) {
      const Range piece = plan.Take(batch, left, kPieceBytes);
      left.begin = piece.end;
      lock.unlock();
      const Status status = EncodeRows(plan, batch, piece, strings);
      lock.lock();
      if (!status.ok() && piece.begin < error_row) {
        error = status;
        error_row = piece.begin;
      }
    }
  });
  return error;
}

class SerializeExampleKernel {
 public:
  Status Init(Attributes& attributes) { return inputs_.Init(attributes); }

  Status Compute(Call& call) const {
    TensorBatch input;
    TFS_RETURN_IF_ERROR(inputs_.Read(call, &input));
    Tensor output;
    TFS_RETURN_IF_ERROR(input.single ? call.Output(0, TF_STRING, {}, &output)
                                     : call.Output(0, TF_STRING, {input.batch.num_rows}, &output));
    return EncodeBatch(inputs_.plan(), input.batch, output.data<TF_TString>());
  }

 private:
  ColumnInputs inputs_;
};

[[maybe_unused]] const bool registered = Register<SerializeExampleKernel>(
    WithColumnInputs({"TfsSerializeExample", {}, {"records: string"}, {}}));

}  // namespace
}  // namespace tfs
