#include "cc/example/encoder.h"
#include "cc/ops/column_inputs.h"

namespace tfs {
namespace {

// Kept by each thread between calls, so that a small call allocates nothing for encoding.
struct Scratch {
  static constexpr size_t kMaxKeptBytes = 16 << 20;

  Encoder encoder;
  Buffer records;
};

Status Encode(const Plan& plan, const Batch& batch, Scratch& scratch, TF_TString* strings) {
  Encoder& encoder = scratch.encoder;
  for (int64_t next = 0; next < batch.num_rows; next = encoder.block().end) {
    TFS_RETURN_IF_ERROR(encoder.Measure(plan, batch, {next, batch.num_rows}));
    const Range rows = encoder.block();
    // The C API can fill a string only by copying, so the block passes through the cache.
    char* record = scratch.records.Reserve(encoder.block_bytes() + kWriteSlack);
    char* out = record;
    for (int64_t row = rows.begin; row < rows.end; ++row) out = encoder.Write(row, out);
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const size_t size = encoder.RecordSize(row);
      TF_StringCopy(&strings[row], record, size);
      record += size;
    }
  }
  return {};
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
    thread_local Scratch scratch;
    Status status = Encode(inputs_.plan(), input.batch, scratch, output.data<TF_TString>());
    if (scratch.records.capacity() + scratch.encoder.scratch_bytes() > Scratch::kMaxKeptBytes) {
      scratch = Scratch();
    }
    return status;
  }

 private:
  ColumnInputs inputs_;
};

[[maybe_unused]] const bool registered = Register<SerializeExampleKernel>(
    WithColumnInputs({"TfsSerializeExample", {}, {"records: string"}, {}}));

}  // namespace
}  // namespace tfs
