#include "cc/record/writer.h"

namespace tfs {
namespace {

constexpr uint64_t kBlockBytes = 512 << 10;
constexpr uint64_t kSmallBatchBytes = kBlockBytes / 4;
constexpr size_t kMaxSpareBufferBytes = 16 * kBlockBytes;
// A batch can be a whole data set, so its pieces are queued this many at a time.
constexpr int kPiecesPerWave = 1024;

}  // namespace

class RecordWriter::FrameTask : public Pipeline::Task {
 public:
  // A piece that is still to be framed.
  FrameTask(RecordWriter& writer, const RecordSource& source, Range rows)
      : writer_(writer), source_(&source), rows_(rows) {}

  // Frames that are ready.
  FrameTask(RecordWriter& writer, Buffer frames, int64_t count, bool last)
      : writer_(writer), rows_{0, count}, frames_(std::move(frames)), last_(last) {}

  Status Work() override {
    if (source_ == nullptr) return {};
    frames_ = writer_.TakeBuffer();
    TFS_RETURN_IF_ERROR(source_->Frame(rows_, &frames_));
    writer_.num_framed_ += rows_.size();
    writer_.framed_bytes_ += frames_.size();
    return {};
  }

  Status Commit() override {
    TFS_RETURN_IF_ERROR(writer_.sharder_.Append(frames_.view(), rows_.size()));
    writer_.ReturnBuffer(std::move(frames_));
    return last_ ? writer_.sharder_.Finish() : Status();
  }

 private:
  RecordWriter& writer_;
  const RecordSource* source_ = nullptr;
  Range rows_;
  Buffer frames_;
  bool last_ = false;
};

RecordWriter::RecordWriter(WriterOptions options)
    : options_(std::move(options)),
      sharder_(options_, pipeline_),
      pipeline_(options_.num_threads) {}

Status RecordWriter::Append(const RecordSource& source) {
  const std::lock_guard lock(append_mutex_);
  TFS_RETURN_IF_ERROR(pipeline_.status());
  if (source.num_rows() == 0) return {};
  const Status status = Guarded([&] { return AppendPieces(source); });
  if (!status.ok()) pipeline_.Fail(status);
  num_appended_ += source.num_rows();
  return status;
}

Status RecordWriter::AppendExamples(const Plan& plan, Batch& batch) {
  batch.first_row = num_appended_;
  TFS_RETURN_IF_ERROR(plan.CheckSizes(batch));
  return Append(ExampleSource(plan, batch));
}

Status RecordWriter::AppendPieces(const RecordSource& source) {
  RecordSource::Piece piece = source.Take(0, kBlockBytes);
  if (piece.rows.end == source.num_rows() && piece.bytes < kSmallBatchBytes) {
    const size_t before = open_block_.size();
    TFS_RETURN_IF_ERROR(source.Frame(piece.rows, &open_block_));
    open_records_ += piece.rows.size();
    num_framed_ += piece.rows.size();
    framed_bytes_ += open_block_.size() - before;
    return open_block_.size() < kBlockBytes ? Status() : PassOnOpenBlock(false);
  }
  if (open_records_ != 0) TFS_RETURN_IF_ERROR(PassOnOpenBlock(false));
  for (int queued = 1;; ++queued) {
    pipeline_.Add(Pipeline::kFrame, std::make_unique<FrameTask>(*this, source, piece.rows),
                  piece.bytes);
    if (piece.rows.end == source.num_rows()) return pipeline_.WaitForWork(Pipeline::kFrame);
    if (queued % kPiecesPerWave == 0) TFS_RETURN_IF_ERROR(pipeline_.WaitForRoom(Pipeline::kFrame));
    piece = source.Take(piece.rows.end, kBlockBytes);
  }
}

Status RecordWriter::PassOnOpenBlock(bool last) {
  TFS_RETURN_IF_ERROR(pipeline_.WaitForRoom(Pipeline::kFrame));
  const size_t bytes = open_block_.size();
  pipeline_.Add(Pipeline::kFrame,
                std::make_unique<FrameTask>(*this, std::move(open_block_), open_records_, last),
                bytes);
  open_block_ = TakeBuffer();
  open_records_ = 0;
  return {};
}

Status RecordWriter::Close(std::vector<ShardSummary>* shards) {
  const std::lock_guard lock(append_mutex_);
  const Status status = Guarded([&] {
    TFS_RETURN_IF_ERROR(PassOnOpenBlock(true));
    TFS_RETURN_IF_ERROR(pipeline_.WaitForCommits(Pipeline::kFrame));
    TFS_RETURN_IF_ERROR(pipeline_.WaitForCommits(Pipeline::kDeflate));
    *shards = sharder_.summaries();
    return Status();
  });
  pipeline_.Fail(status.ok() ? Status(Code::kFailedPrecondition, "the writer is closed") : status);
  return status;
}

Buffer RecordWriter::TakeBuffer() {
  const std::lock_guard lock(buffers_mutex_);
  if (spare_buffers_.empty()) return {};
  Buffer buffer = std::move(spare_buffers_.back());
  spare_buffers_.pop_back();
  return buffer;
}

void RecordWriter::ReturnBuffer(Buffer buffer) {
  if (buffer.capacity() > kMaxSpareBufferBytes) return;
  buffer.Clear();
  const std::lock_guard lock(buffers_mutex_);
  spare_buffers_.push_back(std::move(buffer));
}

}  // namespace tfs
