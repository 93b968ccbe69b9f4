#include "cc/write/writer.h"

#include "cc/base/random.h"
#include "cc/frame/crc32c.h"

namespace tfs {
namespace {

constexpr uint64_t kBlockBytes = 512 << 10;
constexpr uint64_t kSmallBatchBytes = kBlockBytes / 4;
constexpr size_t kMaxSpareBufferBytes = 16 * kBlockBytes;
// A batch can be a whole data set, so its pieces are queued this many at a time.
constexpr int kPiecesPerWave = 1024;

enum Key : uint64_t { kSplitKey, kShuffleKey };

}  // namespace

// Records on their way in. They go to their splits' shards, or into the shuffle.
class RecordWriter::FrameTask : public Pipeline::Task {
 public:
  // A piece that is still to be framed.
  FrameTask(RecordWriter& writer, const RecordSource& source, Range rows)
      : FrameTask(writer, Buffer(), rows.size()) {
    source_ = &source;
    rows_ = rows;
  }

  // Frames that are ready.
  FrameTask(RecordWriter& writer, Buffer frames, int64_t count)
      : writer_(writer),
        first_row_(writer.num_queued_),
        rows_{0, count},
        frames_(std::move(frames)) {
    writer.num_queued_ += count;
  }

  Status Work() override {
    if (source_ != nullptr) {
      frames_ = writer_.TakeBuffer();
      TFS_RETURN_IF_ERROR(source_->Frame(rows_, &frames_));
      writer_.num_framed_ += rows_.size();
      writer_.framed_bytes_ += frames_.size();
    }
    groups_ = {{static_cast<uint64_t>(rows_.size()), frames_.size()}};
    if (writer_.splitter_) {
      splits_.resize(rows_.size());
      TFS_RETURN_IF_ERROR(writer_.splitter_->Assign(frames_.view(), first_row_, &splits_));
    }
    // The order in which records reach the sorter makes no difference.
    if (writer_.sorter_) return Scatter();
    if (writer_.splitter_) GroupBySplit();
    return {};
  }

  Status Commit() override {
    if (!writer_.sorter_) TFS_RETURN_IF_ERROR(Write());
    writer_.ReturnBuffer(std::move(frames_));
    return {};
  }

 private:
  struct Group {
    uint64_t count = 0;
    size_t bytes = 0;
  };

  void GroupBySplit() {
    groups_.assign(writer_.sharders_.size(), {});
    const char* frame = frames_.data();
    for (const uint8_t split : splits_) {
      ++groups_[split].count;
      groups_[split].bytes += FrameSize(frame);
      frame += FrameSize(frame);
    }
    Buffer grouped = writer_.TakeBuffer();
    std::vector<char*> ends = {grouped.Reserve(frames_.size())};
    for (const Group& group : groups_) ends.push_back(ends.back() + group.bytes);
    frame = frames_.data();
    for (const uint8_t split : splits_) {
      ends[split] = Copy({frame, FrameSize(frame)}, ends[split]);
      frame += FrameSize(frame);
    }
    grouped.Extend(frames_.size());
    writer_.ReturnBuffer(std::exchange(frames_, std::move(grouped)));
  }

  Status Scatter() {
    const uint8_t* const splits = writer_.splitter_ ? splits_.data() : nullptr;
    return writer_.sorter_->Add(frames_.data(), rows_.size(), first_row_, splits);
  }

  Status Write() {
    std::string_view frames = frames_.view();
    for (size_t split = 0; split < groups_.size(); ++split) {
      const auto [count, bytes] = groups_[split];
      TFS_RETURN_IF_ERROR(writer_.sharders_[split].Append(frames.substr(0, bytes), count));
      frames.remove_prefix(bytes);
    }
    if (!writer_.splitter_) return {};
    if (writer_.splits_file_ == nullptr) {
      TFS_RETURN_IF_ERROR(LocalFileOpener({})(writer_.splits_path_, &writer_.splits_file_));
    }
    return writer_.splits_file_->Append(BytesOf(splits_));
  }

  RecordWriter& writer_;
  const uint64_t first_row_;
  const RecordSource* source_ = nullptr;
  Range rows_;
  Buffer frames_;
  std::vector<uint8_t> splits_;
  std::vector<Group> groups_;  // What each split gets of the frames, which lie in that order.
};

// Records on their way out of the shuffle.
class RecordWriter::SortedTask : public Pipeline::Task {
 public:
  SortedTask(RecordWriter& writer, const RecordSource& run, size_t split, Range rows)
      : writer_(writer), run_(run), split_(split), rows_(rows) {}

  Status Work() override {
    frames_ = writer_.TakeBuffer();
    return run_.Frame(rows_, &frames_);
  }

  Status Commit() override {
    TFS_RETURN_IF_ERROR(writer_.sharders_.at(split_).Append(frames_.view(), rows_.size()));
    writer_.num_shuffled_ += rows_.size();
    if (writer_.held_) writer_.framed_bytes_ += frames_.size();
    writer_.ReturnBuffer(std::move(frames_));
    return {};
  }

 private:
  RecordWriter& writer_;
  const RecordSource& run_;  // It is gone once the work is done.
  const size_t split_;
  const Range rows_;
  Buffer frames_;
};

class RecordWriter::FinishTask : public Pipeline::Task {
 public:
  explicit FinishTask(Sharder& sharder) : sharder_(sharder) {}

  Status Work() override { return {}; }
  Status Commit() override { return sharder_.Finish(); }

 private:
  Sharder& sharder_;
};

RecordWriter::RecordWriter(const WriterOptions& options, const Arrangement& arrangement)
    : options_(std::max<size_t>(arrangement.splits.size(), 1), options),
      splits_path_(arrangement.scratch + "splits"),
      pipeline_(options.num_threads) {
  std::vector<double> fractions;
  for (const Arrangement::Split& split : arrangement.splits) {
    options_[fractions.size()].prefix = split.prefix;
    fractions.push_back(split.fraction);
  }
  for (const WriterOptions& each : options_) sharders_.emplace_back(each, pipeline_);
  if (!fractions.empty()) {
    splitter_.emplace(fractions, Derive(arrangement.seed, kSplitKey), arrangement.split_by,
                      arrangement.first_row);
  }
  if (arrangement.shuffle) {
    const auto keep_going = [this] { return pipeline_.status(); };
    const auto key =
        SortKey::Shuffled(Derive(arrangement.seed, kShuffleKey), arrangement.first_row);
    sorter_.emplace(Sorter::Options{arrangement.scratch, arrangement.shuffle_bytes, keep_going},
                    key);
    // Splits that go by a feature are known only once the records have been made.
    if (!arrangement.split_by) held_.emplace(key, 3 * arrangement.shuffle_bytes / 2);
  }
}

// Counts rows, which `step` takes in.
template <typename Step>
Status RecordWriter::Accept(int64_t num_rows, Step step) {
  const std::lock_guard lock(append_mutex_);
  TFS_RETURN_IF_ERROR(pipeline_.status());
  const Status status = Guarded(step);
  if (!status.ok()) pipeline_.Fail(status);
  num_appended_ += num_rows;
  return status;
}

Status RecordWriter::Append(const RecordSource& source) {
  return Accept(source.num_rows(), [&] {
    TFS_RETURN_IF_ERROR(StopHolding());
    return AppendPieces(source);
  });
}

Status RecordWriter::AppendExamples(const Plan& plan, Batch& batch, std::optional<Extras> lasting) {
  batch.first_row = num_appended_;
  TFS_RETURN_IF_ERROR(plan.CheckSizes(batch));
  return Accept(batch.num_rows, [&] {
    if (lasting && held_ && held_->CanHold(plan, batch, *lasting)) {
      TFS_RETURN_IF_ERROR(held_->Hold(plan, batch, std::move(*lasting)));
      num_framed_ += batch.num_rows;
      return Status();
    }
    TFS_RETURN_IF_ERROR(StopHolding());
    return AppendPieces(ExampleSource(plan, batch));
  });
}

// Sends the rows that have been held to the sorter, as all later ones will go.
Status RecordWriter::StopHolding() {
  if (!held_) return {};
  num_framed_ -= held_->num_rows();
  const Status status =
      held_->DrainInOrder([this](const RecordSource& rows) { return AppendPieces(rows); });
  held_.reset();
  return status;
}

Status RecordWriter::AppendPieces(const RecordSource& source) {
  if (source.num_rows() == 0) return {};
  RecordSource::Piece piece = source.Take(0, kBlockBytes);
  if (piece.rows.end == source.num_rows() && piece.bytes < kSmallBatchBytes) {
    const size_t before = open_block_.size();
    TFS_RETURN_IF_ERROR(source.Frame(piece.rows, &open_block_));
    open_records_ += piece.rows.size();
    num_framed_ += piece.rows.size();
    framed_bytes_ += open_block_.size() - before;
    return open_block_.size() < kBlockBytes ? Status() : PassOnOpenBlock();
  }
  TFS_RETURN_IF_ERROR(PassOnOpenBlock());
  return QueuePieces(source, piece,
                     [&](Range rows) { return std::make_unique<FrameTask>(*this, source, rows); });
}

// Goes on from the first piece, and returns when the source is no longer needed.
template <typename MakeTask>
Status RecordWriter::QueuePieces(const RecordSource& source, RecordSource::Piece piece,
                                 MakeTask make_task) {
  const Status queued = Guarded([&] {
    for (int count = 1;; ++count) {
      pipeline_.Add(Pipeline::kFrame, make_task(piece.rows), piece.bytes);
      if (piece.rows.end == source.num_rows()) return Status();
      if (count % kPiecesPerWave == 0) TFS_RETURN_IF_ERROR(pipeline_.WaitForRoom(Pipeline::kFrame));
      piece = source.Take(piece.rows.end, kBlockBytes);
    }
  });
  if (!queued.ok()) pipeline_.Fail(queued);
  return pipeline_.WaitForWork(Pipeline::kFrame);
}

Status RecordWriter::PassOnOpenBlock() {
  if (open_records_ == 0) return {};
  TFS_RETURN_IF_ERROR(pipeline_.WaitForRoom(Pipeline::kFrame));
  const size_t bytes = open_block_.size();
  pipeline_.Add(Pipeline::kFrame,
                std::make_unique<FrameTask>(*this, std::move(open_block_), open_records_), bytes);
  open_block_ = TakeBuffer();
  open_records_ = 0;
  return {};
}

Status RecordWriter::WriteRun(const RecordSource& run, size_t split) {
  return QueuePieces(run, run.Take(0, kBlockBytes), [&](Range rows) {
    return std::make_unique<SortedTask>(*this, run, split, rows);
  });
}

Status RecordWriter::DrainHeldRows() {
  std::vector<uint8_t> splits(splitter_ ? held_->num_rows() : 0);
  if (splitter_) TFS_RETURN_IF_ERROR(splitter_->Assign({}, 0, &splits));
  return held_->Drain(splits, kBlockBytes, [this](const RecordSource& run, size_t split) {
    return WriteRun(run, split);
  });
}

Status RecordWriter::DrainSorter(bool unshuffled) {
  TFS_RETURN_IF_ERROR(pipeline_.WaitForCommits(Pipeline::kFrame));
  const std::lock_guard lock(drain_mutex_);
  const auto write = [this](const SortedRun& run) { return WriteRun(run, run.split()); };
  return unshuffled ? sorter_->DrainInOrder(write) : sorter_->Drain(write);
}

Status RecordWriter::Close(bool unshuffled) {
  const std::lock_guard lock(append_mutex_);
  const Status status = Guarded([&] {
    if (unshuffled) TFS_RETURN_IF_ERROR(StopHolding());
    TFS_RETURN_IF_ERROR(PassOnOpenBlock());
    if (held_ && held_->num_rows() > 0) {
      TFS_RETURN_IF_ERROR(DrainHeldRows());
    } else if (sorter_) {
      TFS_RETURN_IF_ERROR(DrainSorter(unshuffled));
    }
    for (Sharder& sharder : sharders_) {
      pipeline_.Add(Pipeline::kFrame, std::make_unique<FinishTask>(sharder), 0);
    }
    TFS_RETURN_IF_ERROR(pipeline_.WaitForCommits(Pipeline::kFrame));
    TFS_RETURN_IF_ERROR(pipeline_.WaitForCommits(Pipeline::kDeflate));
    return splits_file_ ? splits_file_->Close() : Status();
  });
  pipeline_.Fail(status.ok() ? Status(Code::kFailedPrecondition, "the writer is closed") : status);
  return status;
}

void RecordWriter::Fail(const Status& error) {
  pipeline_.Fail(error);
  // A shuffle's second pass touches its files outside the pipeline.
  const std::lock_guard lock(drain_mutex_);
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
