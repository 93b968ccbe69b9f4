// The ops that feed an open writer. Both return roughly how many bytes they were given, by which
// a caller can size its next batch.

#include "cc/ops/column_inputs.h"
#include "cc/registry/registry.h"

namespace tfs {
namespace {

Status ReadWriter(Call& call, int index, std::shared_ptr<RecordWriter>* writer) {
  Tensor handle;
  TFS_RETURN_IF_ERROR(call.Input(index, &handle));
  if (handle.rank() != 0) return InvalidArgument("a writer's handle must be a scalar");
  return FindWriter(*handle.data<int64_t>(), writer);
}

Status ReturnBytes(Call& call, uint64_t bytes) {
  Tensor output;
  TFS_RETURN_IF_ERROR(call.Output(0, TF_INT64, {}, &output));
  *output.data<int64_t>() = bytes;
  return {};
}

class WriteRecordsKernel {
 public:
  Status Init(Attributes&) { return {}; }

  Status Compute(Call& call) const {
    std::shared_ptr<RecordWriter> writer;
    TFS_RETURN_IF_ERROR(ReadWriter(call, 1, &writer));
    Tensor records;
    TFS_RETURN_IF_ERROR(call.Input(0, &records));
    const StringSource source(records.Strings());
    TFS_RETURN_IF_ERROR(writer->Append(source));
    return ReturnBytes(call, source.Take(0, UINT64_MAX).bytes);
  }
};

class WriteExamplesKernel {
 public:
  Status Init(Attributes& attributes) { return inputs_.Init(attributes); }

  Status Compute(Call& call) const {
    std::shared_ptr<RecordWriter> writer;
    TFS_RETURN_IF_ERROR(ReadWriter(call, inputs_.num_inputs(), &writer));
    TensorBatch input;
    TFS_RETURN_IF_ERROR(inputs_.Read(call, &input));
    TFS_RETURN_IF_ERROR(writer->AppendExamples(inputs_.plan(), input.batch));
    return ReturnBytes(call, inputs_.plan().EstimateBytes(input.batch, {0, input.batch.num_rows}));
  }

 private:
  ColumnInputs inputs_;
};

[[maybe_unused]] const bool records_registered = Register<WriteRecordsKernel>(
    {"TfsWriteRecords", {"records: string", "writer: int64"}, {"bytes: int64"}, {}, true});

[[maybe_unused]] const bool examples_registered = Register<WriteExamplesKernel>(
    WithColumnInputs({"TfsWriteExamples", {"writer: int64"}, {"bytes: int64"}, {}, true}));

}  // namespace
}  // namespace tfs
